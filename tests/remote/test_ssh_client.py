"""Where paramiko and OpenSSH differ."""

import contextlib
import socket
import subprocess
import threading
from pathlib import Path

import paramiko
import pytest

from accelbench import errors
from accelbench.config.ssh_address import SshAddress
from accelbench.remote import ssh, ssh_config
from tests.lab import require_programs
from tests.lab.sshd import make_key


def write(name, text):
    path = Path.home() / ".ssh" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.format(folder=Path.home() / ".ssh"))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "Include {folder}/more/*\nUser after",
        "Host other\n Include {folder}/more/a\nHost *\n User u",
        "Host gpu\n Include {folder}/more/a {folder}/absent\n User after",
        "Host gpu # The big one\n Port 2222 # Moved\n HostName=127.0.0.3\n User u",
        "Match Host other\n Port 1\nMatch OriginalHost gpu\n User u",
        'Match exec false\n Port 1\nMatch host gpu !exec "test %h = other"\n User u',
        'Match host other exec true\n Port 1\nMatch exec "test %h = gpu"\n User u',
        "CanonicalizeHostname yes\nHost gpu\n HostName 127.0.0.3\n User u",
    ],
)
def test_a_config_is_read_as_openssh_reads_it(text):
    require_programs("ssh")
    write("more/a", "Host gpu\n HostName 127.0.0.2\n Port 23\nHost other\n Port 24\n")
    said = subprocess.check_output(["ssh", "-G", "-F", write("config", text), "gpu"], text=True)
    real = dict(line.split(" ", 1) for line in said.splitlines())
    expected = real["hostname"], int(real["port"]), real["user"]
    assert ssh_config.look_up(SshAddress("gpu"))[:3] == expected


def test_a_proxy_command_is_told_the_port_and_user_that_were_given():
    write("proxy", "Match tagged other\n ProxyCommand false\nHost *\n ProxyCommand to %r %h %p\n")
    write("config", "Include proxy\n")
    assert ssh_config.look_up(SshAddress("gpu", 23, "me")).proxy_command == "to me gpu 23"


@pytest.mark.parametrize("line", ["Port twenty", "ProxyJump a b"])
def test_a_bad_setting_is_named(line):
    write("config", line)
    with pytest.raises(errors.Config.InvalidValue, match=r"config, for gpu: .*(twenty|a b)"):
        ssh_config.look_up(SshAddress("gpu"))


def test_a_match_command_that_hangs_is_named(monkeypatch):
    monkeypatch.setattr(ssh_config, "_EXEC_SECONDS", 0.1)
    write("config", 'Match exec "sleep 600"\n Port 1')
    with pytest.raises(errors.VirtualMachine.UnreachableError, match="sleep 600"):
        ssh_config.look_up(SshAddress("gpu"))


def test_a_name_that_cannot_be_encoded(tmp_path):
    with pytest.raises(errors.VirtualMachine.UnreachableError, match="empty or too long"):
        ssh.SshRoute(SshAddress("gpu..invalid"), tmp_path / "known", 1).check()


def test_a_key_works_although_its_certificate_does_not(sshd, tmp_path):
    signer = make_key(tmp_path / "signer")
    subprocess.run(["ssh-keygen", "-q", "-s", signer, "-I", "old", f"{sshd.key}.pub"], check=True)
    address = SshAddress("127.0.0.1", sshd.port, sshd.user)
    ssh.SshRoute(address, tmp_path / "known", 30, str(sshd.key)).check()
    assert "Accepted publickey" in sshd.log()


class Server(paramiko.ServerInterface):
    def __init__(self, trouble):
        self.trouble, self.is_over = trouble, threading.Event()

    def reach(self, step):
        if step == self.trouble:
            self.is_over.wait()

    def get_allowed_auths(self, _):
        return "keyboard-interactive"

    def check_auth_publickey(self, *_):
        self.reach("login")
        wants_more = self.trouble == "second factor"
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL if wants_more else paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, *_):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, *_):
        self.reach("command")
        return True


@pytest.mark.parametrize(
    ("trouble", "failure", "message"),
    [
        ("second factor", errors.VirtualMachine.AuthError, r"more \(keyboard-interactive\)"),
        ("login", ssh.ServerBusy, "Cannot reach"),
        ("command", ssh.ServerBusy, "Cannot (start a command|reach)"),
    ],
)
def test_a_server_that_stops_halfway(tmp_path, monkeypatch, trouble, failure, message):
    assert_refused(tmp_path, monkeypatch, socket.socketpair(), trouble, failure, message)


def assert_refused(tmp_path, monkeypatch, sockets, trouble, failure, message):
    if failure is ssh.ServerBusy:
        monkeypatch.setattr(ssh, "_LOGIN_SECONDS", 0.5)
    ours, theirs = sockets
    monkeypatch.setattr(ssh.SshRoute, "_dial", lambda *_: ours)
    key, server = paramiko.ECDSAKey.generate(), Server(trouble)
    key.write_private_key_file(str(tmp_path / "key"))
    route = ssh.SshRoute(SshAddress("127.0.0.1"), tmp_path / "known", 30, str(tmp_path / "key"))
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(paramiko.Transport(theirs))
        stack.callback(server.is_over.set)
        connection.add_server_key(key)
        connection.start_server(threading.Event(), server)
        with pytest.raises(failure, match=message):
            route.open()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_giving_up_on_a_command_prints_no_traceback_if_the_link_is_gone(tmp_path, monkeypatch):
    def break_the_link(server, *_):
        ours.shutdown(socket.SHUT_WR)
        server.is_over.wait()

    ours, theirs = socket.socketpair()
    monkeypatch.setattr(Server, "check_channel_exec_request", break_the_link)
    assert_refused(tmp_path, monkeypatch, (ours, theirs), "command", ssh.ServerBusy, "Cannot")
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.interval == ssh._LOGIN_SECONDS:
            thread.join()


def test_a_failure_to_close_does_not_hide_why_the_login_failed(tmp_path, monkeypatch):
    class ThroughALostJumpHost(socket.socket):
        def close(self):
            super().close()
            if threading.current_thread() is threading.main_thread():
                raise EOFError

    ours, theirs = socket.socketpair()
    sockets = ThroughALostJumpHost(fileno=ours.detach()), theirs
    refusal = errors.VirtualMachine.AuthError
    assert_refused(tmp_path, monkeypatch, sockets, "second factor", refusal, "keyboard-interactive")
