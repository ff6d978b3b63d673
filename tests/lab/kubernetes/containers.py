"""A pod's processes: the part of containerd."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

_CONFINE = [sys.executable, "-IS", Path(__file__).with_name("confine.py")]
_OCI = "unable to start container process"


class ExecError(Exception):
    pass


def timestamp(seconds=None):
    return time.strftime("%FT%TZ", time.gmtime(seconds))


def confine(verb, settings_file, *words, pass_fds=(), **streams):
    """Returns `confine`'s process, and its report."""
    reader, writer = os.pipe()
    with open(reader) as lines:
        try:
            process = subprocess.Popen(
                [*_CONFINE, verb, str(writer), settings_file, *words],
                env={},
                pass_fds=[writer, *pass_fds],
                start_new_session=True,
                **{"stdin": subprocess.PIPE} | streams,
            )
        finally:
            os.close(writer)
        return process, {key: value for line in lines for key, value in json.loads(line).items()}


class Container:
    """It starts at once."""

    def __init__(self, folder, image, settings):
        self.id = secrets.token_hex(32)
        self.log = folder / "log"
        self.started = timestamp()
        self.is_out_of_memory = False
        self._message, self._settings = folder / "termination-log", folder / "settings.json"
        self._finished = None
        for name in ("up", "work"):
            (folder / name).mkdir(parents=True)
        image.unpack(folder / "up")
        self._message.touch()
        self._message.chmod(0o666)
        mounts = [*settings["mounts"], (settings["termination_log"], self._message, False)]
        settings |= {"folder": folder, "layers": image.lower_folders, "mounts": mounts}
        self._settings.write_text(json.dumps(settings, default=str))
        self._reports_log = settings["reports_log"]
        with self.log.open("ab") as log:
            self._process, report = confine("run", self._settings, stdout=log, stderr=log)
        assert "pid" in report, self.log.read_text()
        self._pid, self._error, self._pidfd = report["pid"], report.get("error"), None
        with contextlib.suppress(ProcessLookupError):
            self._pidfd = os.pidfd_open(self._pid)

    @property
    def exit_code(self):
        return self._process.poll()

    @property
    def is_running(self):
        return self.exit_code is None and not self._error

    @property
    def pid(self):
        assert self.is_running
        return self._pid

    def state(self):
        if self.is_running:
            return {"running": {"startedAt": self.started}}
        self._finished = self._finished or timestamp()
        code, message = self._process.wait(), self._message.read_text()
        reason = "OOMKilled" if self.is_out_of_memory else "Error" if code else "Completed"
        if self._error:
            failure = "failed to create containerd task: failed to create shim task"
            failure += ": OCI runtime create failed: runc create failed"
            reason, message = "StartError", f"{failure}: {_OCI}: {self._error}: unknown"
        elif code and self._reports_log and not message:
            message = self.log.read_text(errors="replace")[-2048:]
        times = {"startedAt": self.started, "finishedAt": self._finished}
        return {"terminated": {"exitCode": code, "reason": reason, "message": message} | times}

    def signal(self, number):
        if self._pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    def exec(self, words, **streams):
        if self.is_running and (pidfd := self._pidfd):
            process, report = confine(
                "exec", self._settings, str(pidfd), *words, pass_fds=[pidfd], **streams
            )
            if report.keys() == {"pid"}:
                return process
            process.communicate()
            if "error" in report:
                failure = f'failed to start exec "{secrets.token_hex(32)}": OCI runtime exec failed'
                raise ExecError(f"{failure}: exec failed: {_OCI}: {report['error']}: unknown")
        task = f"task {self.id} not found: not found"
        raise ExecError(f"failed to load task: no running task found: {task}")

    def remove(self):
        self._process.communicate()
        pidfd, self._pidfd = self._pidfd, None
        if pidfd is not None:
            os.close(pidfd)
