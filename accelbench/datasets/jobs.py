"""Runs a function of workloads/data on a machine, and shows how far it has got."""

import contextlib
import json
import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accelbench import errors, progress, runtimes
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)
_LIMIT = replace(
    limits.TRANSFER,
    works_alone=True,
    advice="A disk or server has stopped answering. Try again: what is finished is kept.",
)


class Corrupt(errors.Benchmarks.PrepareException):
    """Files arrived with other checksums than they should have."""

    names: Sequence[str] = ()


def run(vm: Vm, action: str, **arguments: Any) -> Any:
    runtime = _runtime(vm, action.partition(".")[0])
    controller_pid = os.getpid() if vm.abilities.is_controller else None
    job = {"action": action, "arguments": arguments, "controller_pid": controller_pid}
    path = f"{vm.transport.folder}/data-{os.urandom(4).hex()}.json"
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(json.dumps(job))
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

    command = runtime.command(runtime.python(*runtimes.module("data"), path))
    said, _ = vm.RobustRemoteCommand(command, on_line=read, limit=_LIMIT)
    if not outcome.keys() & {"result", "error"}:  # A very long line is not passed on whole.
        outcome = json.loads(said.splitlines()[-1])
    if "error" in outcome:
        place = "" if vm.abilities.is_controller else f"On {vm.name}: "
        if "corrupt" in outcome:
            corrupt = Corrupt(place + outcome["error"])
            corrupt.names = outcome["corrupt"]
            raise corrupt
        raise errors.Benchmarks.PrepareException(place + outcome["error"])
    return outcome["result"]


class _ControllersPython(runtimes.Runtime):
    def interpreter(self) -> list[str]:
        return ["env", "-u", "PYTHONSAFEPATH", sys.executable]


def _runtime(vm: Vm, module: str) -> runtimes.Runtime:
    """Staging does without the packages that only converting needs."""
    if module == "checking" and vm.abilities.is_controller:
        return _ControllersPython(vm)  # It has all that this takes.
    is_light = module in ("checking", "download")
    return runtimes.on_host(vm, "data", "cpu" if is_light else "prepare")


def _show(task: str, done: int, total: int, seconds: float) -> None:
    rate = done / seconds
    left = f", {_duration((total - done) / rate)} left" if rate else ""
    unit, scale = ("GB", 1e9) if total >= 1e10 else ("MB", 1e6)
    note = f"{unit}, {rate / 1e6:,.0f} MB/s{left}"
    progress.report(task, round(done / scale, 1), round(total / scale, 1), note)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 100 else f"{seconds:.0f} s"
