"""A program that does runc's part: confine.py pause|run|exec REPORT_FD SETTINGS_FILE [WORD]...

It writes a line of JSON to REPORT_FD with the new process's id, and one for a failure to start.
A pod's `pause` and a container's `run` end when their input does.
"""

import ctypes
import json
import os
import select
import signal
import sys
import warnings  # noqa: F401  execvpe imports it, when Python's own files are out of reach.

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_UTS, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_NEW_PIDS, _NEW_NETWORK = 0x20000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_DROP_CAPABILITY, _NO_NEW_PRIVILEGES, _DETACH = 24, 38, 2
_DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9)}
_LINKS = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd"}
_LINKS |= {"stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


def _call(name, *arguments):
    encoded = (each.encode() if isinstance(each, str) else each for each in arguments)
    if getattr(_LIBC, name)(*encoded):
        raise OSError(f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def _mount(kind, target, options=None, flags=0):
    os.makedirs(target, exist_ok=True)
    _call("mount", kind, target, kind, flags, options)


def _make_read_only(target):
    _call("mount", None, target, None, _BIND | _REMOUNT | _READ_ONLY, None)


def _bind(source, target, is_read_only):
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.mknod(target)
    _call("mount", source, target, None, _BIND, None)
    if is_read_only:
        _make_read_only(target)


def _join(*paths):
    for descriptor in [os.open(path, os.O_RDONLY) for path in paths]:
        _call("setns", descriptor, 0)


def _make_root(settings):
    os.chdir(settings["folder"])
    _mount("overlay", "root", f"lowerdir={settings['layers']},upperdir=up,workdir=work")
    os.chdir("root")
    _mount("proc", "proc")
    _bind("proc/sys", "proc/sys", is_read_only=True)
    _mount("sysfs", "sys", flags=_READ_ONLY)
    _mount("tmpfs", "dev", "mode=755")
    _mount("tmpfs", "dev/shm", "size=64m")
    _mount("devpts", "dev/pts", "newinstance,ptmxmode=666")
    for name, numbers in _DEVICES.items():
        os.mknod(f"dev/{name}", 0o20666, os.makedev(*numbers))
    for name, target in _LINKS.items():
        os.symlink(target, f"dev/{name}")
    for target, source, is_read_only in sorted(settings["mounts"]):
        # The image's /var/run is a link to /run, which would lead out of the new root.
        _bind(source, "." + target.replace("/var/run/", "/run/", 1), is_read_only)
    os.makedirs("." + settings["workdir"], exist_ok=True)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _DETACH)
    if settings["is_read_only"]:
        _make_read_only("/")


def _become(settings, words):
    os.chdir(settings["workdir"])
    for capability in set(range(64)) - set(settings["capabilities"]):
        _LIBC.prctl(_DROP_CAPABILITY, capability, 0, 0, 0)
    if settings["no_new_privileges"]:
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    os.setgroups(settings["groups"])
    os.setgid(settings["gid"])
    os.setuid(settings["uid"])
    os.setsid()
    os.umask(0o022)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, settings["env"])
    except FileNotFoundError:
        missing = f"stat {words[0]}: no such file or directory"
        reason = missing if "/" in words[0] else "executable file not found in $PATH"
    except PermissionError:
        reason = "permission denied"
    raise OSError(f'exec: "{words[0]}": {reason}')


def _fork(report, start):
    if not (pid := os.fork()):
        try:
            start()
        except OSError as error:
            os.write(report, json.dumps({"error": str(error)}).encode() + b"\n")
        os._exit(128)
    os.write(report, b'{"pid": %d}\n' % pid)
    os.close(report)
    return pid


def _exit_as(pid):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os._exit(status if status >= 0 else 128 - status)


def pause(report, settings):
    """Holds what a pod's containers share."""
    _join(settings["network"])
    _call("unshare", _NEW_MOUNTS | _NEW_UTS | _NEW_IPC)
    _call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    _call("sethostname", settings["hostname"], len(settings["hostname"]))
    for folder, options in settings["memory"].items():
        _mount("tmpfs", folder, options)
    os.write(report, b'{"pid": %d}\n' % os.getpid())
    os.close(report)
    os.read(0, 1)


def run(report, settings):
    _join(*(f"/proc/{settings['pause']}/ns/{kind}" for kind in ("net", "uts", "ipc", "mnt")))
    _call("unshare", _NEW_PIDS)

    def start():
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _call("unshare", _NEW_MOUNTS)
        _make_root(settings)
        _become(settings, settings["words"])

    pid = _fork(report, start)
    select.select([0, os.pidfd_open(pid)], [], [])
    os.kill(pid, signal.SIGKILL)
    _exit_as(pid)


def exec_(report, settings, pidfd, *words):
    # Unlike an id, the descriptor can never come to mean another process.
    _call("setns", int(pidfd), _NEW_NETWORK | _NEW_MOUNTS | _NEW_UTS | _NEW_IPC | _NEW_PIDS)
    os.close(int(pidfd))
    pid = _fork(report, lambda: _become(settings, words))
    os.closerange(0, 3)
    _exit_as(pid)


def main(verb, report, settings_file, *words):
    os.umask(0)
    os.set_inheritable(int(report), False)
    with open(settings_file) as file:
        settings = json.load(file)
    {"pause": pause, "run": run, "exec": exec_}[verb](int(report), settings, *words)


if __name__ == "__main__":
    main(*sys.argv[1:])
