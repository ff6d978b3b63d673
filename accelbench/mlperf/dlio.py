"""Reads what one DLIO run leaves: `summary.json`, its log, and its configuration."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.config.yaml_reader import YamlReader
from accelbench.mlperf import text
from accelbench.mlperf.log import number

UTILIZATION = "train_au_mean_percentage"
THROUGHPUT = "train_throughput_mean_samples_per_second"
IO_RATE = "train_io_mean_MB_per_second"  # Really MiB.
CHECKPOINT_RATES = {  # Really GiB.
    "save": "save_checkpoint_io_mean_GB_per_second",
    "load": "load_checkpoint_io_mean_GB_per_second",
}

ONLY_GENERATED = "it only generated data, and measured nothing"
_CONFIG_FOLDERS = ("configs", ".hydra", "dlio_config")
_IN_LOG = {
    UTILIZATION: r"Training Accelerator Utilization (?:\[AU\] )?\(%\)",
    THROUGHPUT: r"Training Throughput \(samples/second\)",
    IO_RATE: r"Training I/O Throughput \(Mi?B/second\)",
    "save_checkpoint_duration_mean_seconds": r"Checkpoint save duration \(seconds\)",
    "save_checkpoint_io_mean_GB_per_second": r"Checkpoint save I/O Throughput \(Gi?B/second\)",
    "load_checkpoint_duration_mean_seconds": r"Checkpoint load duration \(seconds\)",
    "load_checkpoint_io_mean_GB_per_second": r"Checkpoint load I/O Throughput \(Gi?B/second\)",
}
_LOG_PHRASES = (
    b"[METRIC]",
    b"Running DLIO",
    b"Max steps per epoch",
    b"Generation done",
    b"Saved o",
)
_MAX_LOG_LINES = 1000


class _OnlyGenerated(text.Unreadable):
    """The command made the data set for the runs, and is not one of them."""


@dataclass
class Run:
    """None is unknown."""

    metrics: dict[str, float] = field(default_factory=dict)
    met_own_threshold: bool | None = None
    accelerators: float | None = None
    files: float | None = None
    samples_per_file: float | None = None
    batch_size: float | None = None
    record_bytes: float | None = None
    memory_bytes: float | None = None
    """Of all its hosts."""
    model: str | None = None
    compute_seconds: float | None = None
    """For a batch. It is what tells one simulated accelerator from another."""
    checkpoints: dict[str, float] = field(default_factory=dict)
    """How many it was set to save, and to load."""
    syncs_checkpoints: bool | None = None
    host: str | None = None
    start: str | None = None
    output_folder: str = ""

    def fill_from(self, other: "Run") -> None:
        for name, value in vars(other).items():
            if getattr(self, name) in (None, "", {}):
                setattr(self, name, value)


def read_summary(path: Path) -> Run:
    content = text.read(path)
    try:
        summary = json.loads(content)
        metric = dict(summary["metric"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = text.why_foreign(path, "DLIO summary")
        if isinstance(error, json.JSONDecodeError) and '"num_accelerators"' in content:
            cause = f"it is cut short, or its JSON is damaged in line {error.lineno}"
        raise text.Unreadable(cause) from None
    memory = summary.get("host_memory_GB")
    memory = [number(each) or 0 for each in (memory if isinstance(memory, list) else [memory])]
    return Run(
        metrics={name: n for name, value in metric.items() if (n := number(value)) is not None},
        met_own_threshold=_is_success(metric.get("train_au_meet_expectation")),
        accelerators=number(summary.get("num_accelerators")),
        files=number(summary.get("num_files_train")),
        samples_per_file=number(summary.get("num_samples_per_file")),
        memory_bytes=sum(memory) * 2**30 or None,
        host=_text(summary.get("hostname")),
        start=_text(summary.get("start")),
    )


def read_log(path: Path) -> Run:
    lines: list[bytes] = []
    for block in text.blocks(path):
        if any(phrase in block for phrase in _LOG_PHRASES):
            lines += (line for line in block.split(b"\n") if any(p in line for p in _LOG_PHRASES))
            lines = lines[-_MAX_LOG_LINES:]
    if not lines:
        raise text.Unreadable(text.why_foreign(path, "DLIO log lines"))
    content = b"\n".join(lines).decode(errors="replace")
    content = content[content.rfind("\n", 0, max(content.rfind("Running DLIO"), 0)) + 1 :]

    def find(pattern: str) -> str | None:
        match = re.search(pattern, content)
        return match[1] if match else None

    # The deviation's bracket shows that the number before it is whole.
    found = {name: find(rf"{label}: (\d+\.?\d*) \(") for name, label in _IN_LOG.items()}
    run = Run(
        metrics={name: float(value) for name, value in found.items() if value},
        met_own_threshold=_is_success(find(r"train_au_meet_expectation: (success|fail)")),
        start=find(r"(20\d\d-\d\d-\d\dT[\d:.]+) Running DLIO"),
        output_folder=find(r"Saved outputs in (\S+)") or "",
    )
    if steps := re.search(r"Max steps per epoch: \d+ = (\d+) \* (\d+) / (\d+) / (\d+)", content):
        run.samples_per_file, run.files, run.batch_size, run.accelerators = map(int, steps.groups())
    elif count := find(r"Number of Simulated Accelerators: (\d{1,9})\b"):
        run.accelerators = int(count)
    if not run.metrics:
        if "Generation done" in content and not steps:
            raise _OnlyGenerated(ONLY_GENERATED)
        raise text.Unreadable("the run did not finish, or its log is cut short")
    return run


def only_generated(log: Path) -> bool:
    try:
        read_log(log)
    except text.Unreadable as error:
        return isinstance(error, _OnlyGenerated)
    return False


def read_config(folder: Path) -> Run:
    """What Hydra saved beside the results, if it is there and sound."""
    for path in (folder / name / "config.yaml" for name in _CONFIG_FOLDERS):
        try:
            workload = YamlReader().read(text.read(path), str(path))["workload"]
            model, dataset = workload["model"], workload.get("dataset", {})
            checkpoint = workload.get("checkpoint", {})
            counts = {"save": "num_checkpoints_write", "load": "num_checkpoints_read"}
            seconds = workload.get("train", {}).get("computation_time")
            return Run(
                model=_text(model["name"] if isinstance(model, dict) else model),
                batch_size=number(workload.get("reader", {}).get("batch_size")),
                record_bytes=number(
                    dataset.get("record_length", dataset.get("record_length_bytes"))
                ),
                compute_seconds=number(seconds["mean"] if isinstance(seconds, dict) else seconds),
                files=number(dataset.get("num_files_train")),
                samples_per_file=number(dataset.get("num_samples_per_file")),
                checkpoints={
                    phase: count
                    for phase, key in counts.items()
                    if (count := number(checkpoint.get(key))) is not None
                },
                syncs_checkpoints=checkpoint.get("fsync"),
            )
        except (errors.Error, KeyError, TypeError, AttributeError):
            continue
    return Run()


def _is_success(word: Any) -> bool | None:
    return word == "success" if word in ("success", "fail") else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
