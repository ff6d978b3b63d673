"""Throw-away hosts, each with its own network, root filesystem, processes, sshd and sudo.

They hang on a bridge in a network namespace that has no way out. Their addresses exist only there,
so whatever talks to them has to run within `Lab.entered()`. Root in a host is root on this kernel:
the hosts keep tests apart, and are no security boundary.
"""

import contextlib
import ctypes
import itertools
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

from tests.lab import find_program
from tests.lab.image import DEBS, IMAGE, PARTS, USER
from tests.lab.sshd import greets, make_key
from tests.lab.waiting import wait_until

CONTROLLER_ADDRESS = "10.77.0.1"
DROPPED = "/run/dropped"
"""In a host, what was written to drop_caches."""
_CLONE_NEWNET = 0x40000000
_NO_PROCESS = 2**22  # Past the highest process id that Linux gives out.
_SSHD_CONFIG = """\
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/lab_keys .ssh/authorized_keys
UsePAM no
"""


def why_not_available():
    if os.geteuid() != 0:
        return "throw-away hosts need root"
    if not all(part.exists() for part in PARTS):
        return "throw-away hosts need their image: run `make lab`"
    if not all(map(find_program, ("ip", "nsenter", "unshare", "ssh-keygen"))):
        return "throw-away hosts need iproute2, util-linux and openssh-client"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "throw-away hosts need the right to make namespaces"
    return None


def _ip(*commands, namespace=None):
    where = ["-netns", namespace] if namespace else []
    script = "\n".join(commands)
    subprocess.run([find_program("ip"), *where, "-batch", "-"], input=script, text=True, check=True)


def join(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


def run_script(entrance, script, check):
    """In whatever the words of `entrance` enter, and with none of this process's variables."""
    done = subprocess.run(
        [*entrance, "/bin/bash", "-ec", script],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stderr
    return done.stdout


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.name = f"accelbench-{os.getpid()}"
        self.key = make_key(folder / "id")
        self.shared_by_all = {}
        """Like `shared` in `start_hosts`, for each host until the end of the test."""
        self._numbers = itertools.count()
        self._hosts = []
        self._lock = threading.Lock()

    def __enter__(self):
        _ip(f"netns add {self.name}")
        bridge = ("link add br0 address 02:00:0a:4d:00:01 type bridge", "link set br0 up")
        address = f"address add {CONTROLLER_ADDRESS}/16 dev br0"
        _ip("link set lo up", *bridge, address, namespace=self.name)
        return self

    def __exit__(self, *exception):
        self.remove_hosts()
        _ip(f"netns delete {self.name}")

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread, and the threads and processes that it starts, into the lab."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as lab:
            join(lab)
            try:
                yield
            finally:
                join(home)

    def start_hosts(self, count, shared=None, layers=()):
        """`shared` maps paths in the hosts to folders here. `layers` lie over the image."""
        with self._lock:
            hosts = [Host(self, next(self._numbers)) for _ in range(count)]
            self._hosts += hosts
        for host in hosts:
            host.boot(self.shared_by_all | (shared or {}), layers)
        for host in hosts:
            host.wait_for_sshd()
            # The page cache is this machine's, and all other tests need it.
            host.run(f": >{DROPPED}; mount --bind {DROPPED} /proc/sys/vm/drop_caches")
        return hosts

    def new_endpoint(self):
        with self._lock:
            return Endpoint(self, next(self._numbers))

    def remove_hosts(self):
        self.shared_by_all = {}
        while self._hosts:
            self._hosts.pop().remove()


class Endpoint:
    """A network namespace with a cable to the lab's bridge."""

    def __init__(self, lab, number):
        self._lab = lab
        self.address = f"10.77.{1 + number // 250}.{1 + number % 250}"
        self._namespace = f"{lab.name}-{number}"
        self._cable = f"cable{number}"
        self.network = f"/run/netns/{self._namespace}"

    def connect(self):
        _ip(
            f"netns add {self._namespace}",
            f"link add {self._cable} netns {self._lab.name} type veth "
            f"peer name eth0 netns {self._namespace}",
        )
        _ip(f"link set {self._cable} master br0 up", namespace=self._lab.name)
        address = f"address add {self.address}/16 dev eth0"
        _ip("link set lo up", address, "link set eth0 up", namespace=self._namespace)

    def disconnect(self):
        _ip(f"link delete {self._cable}", namespace=self._lab.name)
        _ip(f"netns delete {self._namespace}")

    def cut_link(self):
        """Packets vanish, and neither end is told."""
        _ip(f"link set {self._cable} nomaster", namespace=self._lab.name)

    def restore_link(self):
        _ip(f"link set {self._cable} master br0", namespace=self._lab.name)

    def limit_link(self, megabits):
        """What the host receives comes at that rate."""
        bucket = ["tbf", "rate", f"{megabits}mbit", "burst", "32kb", "latency", "2s"]
        where = ["-netns", self._lab.name, "qdisc", "replace", "dev", self._cable, "root"]
        subprocess.run([find_program("tc"), *where, *bucket], check=True)


class Host(Endpoint):
    def __init__(self, lab, number):
        super().__init__(lab, number)
        self.name = f"host{number}"
        self.external_address = f"10.77.{101 + number // 250}.{1 + number % 250}"
        self._folder = lab.folder / self.name
        self._unshare = None
        self._init = None
        self._removal = threading.Lock()

    def boot(self, shared=None, layers=()):
        ssh = self._folder / "up/etc/ssh"
        for folder in (ssh, self._folder / "work", self._folder / "root"):
            folder.mkdir(parents=True)
        make_key(ssh / "host_key")
        shutil.copy(f"{self._lab.key}.pub", ssh / "lab_keys")
        (ssh / "sshd_config").write_text(_SSHD_CONFIG)

        self.connect()
        unshare = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
        boot = [
            Path(__file__).with_name("boot.sh"),
            ":".join(map(str, (*layers, IMAGE))),
            DEBS,
            self._folder,
            self.name,
            self.address,
            *itertools.chain.from_iterable((shared or {}).items()),
        ]
        with (self._folder / "log").open("wb") as log:
            self._unshare = subprocess.Popen(
                ["nsenter", f"--net={self.network}", *unshare, *boot],
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_for_sshd(self):
        with self._lab.entered():
            wait_until(lambda: greets(self.address, 22), seconds=60)

    def remove(self):
        with self._removal:
            if self._unshare:
                self._remove()

    def _remove(self):
        with contextlib.suppress(IndexError, ProcessLookupError):
            os.kill(self._init_pid(), signal.SIGKILL)
        # The id will be reused, and a late `run` must not enter that process as root.
        self._init = _NO_PROCESS
        self._unshare.wait()
        self._unshare = None
        self.disconnect()
        shutil.rmtree(self._folder)

    def _init_pid(self):
        self._init = self._init or int(_children(self._unshare.pid)[0])
        return self._init

    def static_vm(self, **changes):
        login = {"user_name": USER, "ssh_private_key": str(self._lab.key)}
        return {"ip_address": self.address, **login} | changes

    def path(self, name):
        """A file of the host, as the tests can reach it."""
        return Path(f"/proc/{self._init_pid()}/root{name}")

    def entrance(self):
        """A command that runs its arguments in the host."""
        return ["nsenter", f"--target={self._init_pid()}", "--all", "--root", "--wd"]

    def run(self, script, check=True):
        """Runs a script in the host as root, without SSH. Returns what it printed."""
        return run_script(self.entrance(), script, check)

    def has_process(self, command_line):
        return command_line in self.run("ps -eo args").splitlines()

    def add_dead_ends(self):
        """A docker0 with the same address on every host, and a card whose packets vanish."""
        number = self.name.removeprefix("host")
        _ip(
            "link add docker0 type bridge",
            "address add 172.17.0.1/16 dev docker0",
            "link add card1 type veth peer name nowhere",
            f"address add 198.18.0.{1 + int(number) % 250}/16 dev card1",
            "link set nowhere master docker0 up",
            *(f"link set {name} up" for name in ("docker0", "card1")),
            namespace=self._namespace,
        )

    def stop_sshd(self):
        """Ends the server and every connection."""
        self.run("pkill -KILL -x sshd")

    def start_sshd(self):
        self.run("/usr/sbin/sshd")

    def drop_connections(self):
        self.run("pkill -KILL -f '^sshd: [a-z]+(@| \\[priv)'", check=False)


def _children(pid):
    listing = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True)
    return listing.stdout.split()
