"""Takes readings on a machine while a run lasts.

One program runs there throughout and writes to a file, which is fetched at the end. So the
readings go on if the controller dies.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from accelbench import runtimes
from accelbench.accelerators import gpus, smi
from accelbench.accelerators.telemetry import Reading
from accelbench.remote.vm import Vm

FIELDS = (
    *("timestamp", "index", "utilization.gpu", "memory.used", "power.draw", "temperature.gpu"),
    *("clocks.current.sm", "clocks_event_reasons.active"),
)
"""As nvidia-smi names them. The program for TPUs writes the same columns."""
_BEFORE_DRIVER_535 = (*FIELDS[:-1], "clocks_throttle_reasons.active")
_LIMITS = ("enforced.power.limit", "power.default_limit")
_START = """
file=$1 seconds=$2
shift 2
test -e "$file" && exit
printf '%s\\n' "$HEADER" >"$file"
TZ=UTC setsid timeout "$seconds" sh -c 'echo $$ >"$0.pid"; exec "$@"' "$file" "$@" \\
    >>"$file" 2>"$file.stderr" </dev/null &
"""
# Prints the share of a core that it took. The id is its own as long as it writes to the file.
# nvidia-smi writes its errors among the readings.
_STOP = """
if ! { pid=$(cat "$1.pid") && test "/proc/$pid/fd/1" -ef "$1"; }; then
    { echo "it ended early."; sed '1d; /^[0-9]/d' "$1"; cat "$1.stderr"; } >&2
    exit
fi
read -r -a stat < <(sed 's/.*) //' "/proc/$pid/stat")
echo "${stat[11]} ${stat[12]} ${stat[19]} $(getconf CLK_TCK) $(cut -d' ' -f1 /proc/uptime)"
kill "$pid"
"""
_LAST_LINES = 'tail -n "$2" -- "$1"; cat -- "$1.stderr"'
_ANSWER_SECONDS = 30


class Recording(NamedTuple):
    devices: dict[str, list[Reading]]
    """By a name for the user, such as `GPU 3 of pkb-run-0`."""
    core_share: float | None
    complaint: str


class Sampler:
    def __init__(self, vm: Vm, kind: str, run_number: int) -> None:
        self._vm = vm
        self._kind = kind
        self._file = f"{vm.transport.folder}/telemetry_{run_number}.csv"
        self._has_started = False
        self._device_count = 0
        self._last_lines = ""
        self.lowered_limits: dict[str, str] = {}
        """For each GPU whose power limit was below its default at the start, what the two are."""

    def start(self, period: float, used: Sequence[str] | None) -> None:
        """Does nothing if an earlier controller has, or if the run has none of the GPUs."""
        vm = self._vm
        if self._kind == "tpu":
            runtime = runtimes.on_host(vm, "telemetry")
            runtime.require(["tpu_info"])
            command = runtime.command(runtime.python(*runtimes.module("telemetry"), str(period)))
        else:
            found = gpus.ours(vm, ["driver_version", *_LIMITS], used)
            if not found:
                return
            self._device_count = len(found)
            for gpu in found:
                limit, default = (smi.number(gpu[field]) for field in _LIMITS)
                if limit and default and limit < default:
                    self.lowered_limits[self._name(str(gpu["index"]))] = (
                        f"a power limit of {limit:g} W, where its default is {default:g} W"
                    )
            is_old = (smi.number(str(found[0]["driver_version"]).partition(".")[0]) or 535) < 535
            command = [
                *("stdbuf", "-oL", "nvidia-smi", "--format=csv,noheader,nounits"),
                f"--query-gpu={','.join(_BEFORE_DRIVER_535 if is_old else FIELDS)}",
                f"--id={','.join(str(gpu['index']) for gpu in found)}",
                f"--loop-ms={round(period * 1000)}",
            ]
        seconds = max(round(vm.deadline - time.time()), 0) + 60 if vm.deadline else 0
        start = ["bash", "-c", _START, "telemetry", self._file, str(seconds), *command]
        vm.RemoteCommand(start, env={"HEADER": ", ".join(FIELDS)}, timeout=_ANSWER_SECONDS)
        self._has_started = True

    def looks_well(self) -> bool:
        """Whether readings have come since the last call, with nothing but values in the latest."""
        if not self._has_started:
            return True
        command = ["sh", "-c", _LAST_LINES, "telemetry", self._file, str(self._device_count + 1)]
        earlier = self._last_lines
        self._last_lines = latest = self._ask(command)
        lines = latest.splitlines()[1:]
        rows = smi.parse_cells("\n".join(lines), FIELDS)
        cells = {cell for row in rows for cell in row.values()}
        are_all_there = len({row["index"] for row in rows}) == len(lines) == self._device_count
        return latest != earlier and are_all_there and not cells & {*smi.FAULTS, *smi.ERRORS}

    def faults(self) -> list[str]:
        """Those that any reading so far has shown."""
        if not self._has_started:
            return []
        signs = [f"--regexp={cell}" for cell in smi.FAULTS]
        rows = smi.parse_cells(self._ask(["grep", "-aF", "-m64", *signs, self._file]), FIELDS)
        found = ((row["index"], smi.FAULTS.get(cell)) for row in rows for cell in row.values())
        return [f"GPU {index} {fault}" for index, fault in dict.fromkeys(found) if fault]

    def _ask(self, command: Sequence[str]) -> str:
        return self._vm.RemoteCommand(command, ignore_failure=True, timeout=_ANSWER_SECONDS)[0]

    def finish(self) -> Recording:
        if not self._has_started:
            return Recording({}, None, "")
        vm = self._vm
        stop = ["bash", "-c", _STOP, "telemetry", self._file]
        usage, complaint = vm.RemoteCommand(stop, ignore_failure=True, timeout=_ANSWER_SECONDS)
        share = None
        if usage:
            user, system, started, per_second, now = map(float, usage.split())
            share = (user + system) / max(now * per_second - started, 1)
        vm.output_folder.mkdir(parents=True, exist_ok=True)
        path = vm.output_folder / Path(self._file).name
        vm.PullFile(path, self._file)
        devices = parse(path.read_text(errors="replace")).items()
        named = {self._name(index): each for index, each in devices}
        return Recording(named, share, complaint.strip().rpartition("\n")[2])

    def _name(self, index: str) -> str:
        return f"{self._kind.upper()} {index} of {self._vm.name}"


def parse(text: str) -> dict[str, list[Reading]]:
    """By the device's index."""
    devices: dict[str, list[Reading]] = {}
    for row in smi.parse_query(text[: text.rfind("\n") + 1]):  # A kill may cut the last line.
        stamp, index, *levels, reasons = row.values()
        try:
            when = datetime.fromisoformat(str(stamp).replace("/", "-")).replace(tzinfo=UTC)
            mask = None if reasons is None else int(reasons, 16)
        except ValueError:
            continue
        utilization, memory, power, temperature, clock = map(smi.number, levels)
        reading = Reading(when.timestamp(), utilization, memory, power, temperature, clock, mask)
        devices.setdefault(str(index), []).append(reading)
    return devices
