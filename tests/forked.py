"""Starts the command as a fork of a process that has already imported it.

It is still a process of its own that signals can hit, but imports are most of a short run.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
import time

from tests.driver import ROOT, Pkb
from tests.lab.hosts import join

_CONTEXT = multiprocessing.get_context("forkserver")
_ENGINE = ["accelbench.cli.request", "accelbench.cli.run", "paramiko"]
_CLOUDS = ["google.cloud.compute_v1", "google.cloud.tpu_v2", "google.cloud.storage", "boto3"]


def preload(*, clouds):
    """The clouds' libraries take seconds to import, which a few tests would not earn back."""
    _CONTEXT.set_forkserver_preload([*_ENGINE, *(_CLOUDS if clouds else ()), "pytest", __name__])


def _main(argv, folder, environment, streams, network, seconds_ahead):
    if not os.path.samefile(network, "/proc/self/ns/net"):
        with open(network) as namespace:
            join(namespace)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for descriptor, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    real_time = time.time
    time.time = lambda: real_time() + seconds_ahead

    from accelbench.cli.main import command

    sys.argv[1:] = argv
    sys.exit(command())


class _Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, argv, folder, network, seconds_ahead):
        self.args = argv
        self._streams = [tempfile.NamedTemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        paths = [stream.name for stream in self._streams]
        arguments = (argv, folder, dict(os.environ), paths, network, seconds_ahead)
        self._process = _CONTEXT.Process(target=_main, args=arguments)
        self._process.start()
        self.terminate, self.kill = self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def communicate(self, timeout=None):
        self._process.join(timeout)
        return tuple(stream.read() for stream in self._streams)


class WarmPkb(Pkb):
    """Forks a command that is simply waited for, in the network that the test is in.

    `start`, any option of `Popen`, another PYTHONPATH or `punctual` gives a fresh interpreter.
    """

    def __call__(self, *flags, status=0, **options):
        is_punctual = os.sched_getscheduler(0) == os.SCHED_RR
        if options or is_punctual or os.environ.get("PYTHONPATH") != str(ROOT):
            return super().__call__(*flags, status=status, **options)
        argv = [f"--temp_dir={self.temp_dir}", *map(str, flags)]
        network = f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"
        self._started.append(_Fork(argv, self.folder, network, seconds_ahead=0))
        return self.finish(self._started[-1], status)


class ForkedPkb(Pkb):
    """Always runs inside the lab's network, and gives every command the `common` flags."""

    def __init__(self, folder, lab, common=()):
        super().__init__(folder)
        self.common = list(common)
        self._network = f"/run/netns/{lab.name}"

    def start(self, *flags, seconds_ahead=0):
        argv = [f"--temp_dir={self.temp_dir}", *self.common, *map(str, flags)]
        self._started.append(_Fork(argv, self.folder, self._network, seconds_ahead))
        return self._started[-1]
