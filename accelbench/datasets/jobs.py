"""Runs a function of workloads/data on a machine, and shows how far it has got."""

import contextlib
import json
import logging
import os
import sys
import tempfile
from dataclasses import replace
from typing import Any

from accelbench import errors, progress
from accelbench.datasets.access import access_to
from accelbench.packages import python_environment
from accelbench.remote import limits
from accelbench.remote.vm import Vm

__all__ = ["access_to", "run"]

_log = logging.getLogger(__name__)
_LIMIT = replace(
    limits.TRANSFER,
    works_alone=True,
    advice="A disk or server has stopped answering. Try again: what is finished is kept.",
)


def run(vm: Vm, action: str, **arguments: Any) -> Any:
    python = _python(vm, action.partition(".")[0])
    job = {"action": action, "arguments": arguments}
    path = f"{vm.transport.folder}/data-{os.urandom(4).hex()}.json"
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(json.dumps(job | {"controller_pid": os.getpid() if vm.is_local else None}))
        file.flush()
        vm.PushFile(file.name, path)
    outcome: dict[str, Any] = {}

    def read(line: str) -> None:
        with contextlib.suppress(ValueError):
            outcome.update(message := json.loads(line))
            if "progress" in message:
                _show(*message["progress"])
            if "notice" in message:
                _log.info("%s", message["notice"])

    command = [*python, *python_environment.module(vm, "data"), path]
    said, _ = vm.RobustRemoteCommand(command, on_line=read, limit=_LIMIT)
    if not outcome.keys() & {"result", "error"}:  # A very long line is not passed on whole.
        outcome = json.loads(said.splitlines()[-1])
    if "error" in outcome:
        place = "" if vm.is_local else f"On {vm.name}: "
        raise errors.Benchmarks.PrepareException(f"{place}{outcome['error']}")
    return outcome["result"]


def _python(vm: Vm, module: str) -> list[str]:
    """Staging does without the packages that only converting needs."""
    if module == "checking" and vm.is_local:  # The controller's own has all that this takes.
        folder = python_environment.programs(vm)
        return ["env", "-C", folder, "-u", "PYTHONSAFEPATH", sys.executable]
    is_light = module in ("checking", "download", "upload")
    return python_environment.command(vm, "data", "cpu" if is_light else "prepare")


def _show(task: str, done: int, total: int, seconds: float) -> None:
    rate = done / seconds
    left = f", {_duration((total - done) / rate)} left" if rate else ""
    unit, scale = ("GB", 1e9) if total >= 1e10 else ("MB", 1e6)
    note = f"{unit}, {rate / 1e6:,.0f} MB/s{left}"
    progress.report(task, round(done / scale, 1), round(total / scale, 1), note)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 100 else f"{seconds:.0f} s"
