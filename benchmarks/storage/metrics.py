"""The metrics and ranking of dlio."""

from accelbench.metrics import HIGHER, LOWER, NEITHER, Criterion, Declarations, Metric, Table

_DLIO = Table(
    "MLPerf Storage",
    "See [Storage](storage.md).",
    (
        Metric(
            "accelerator_utilization",
            "%",
            HIGHER,
            "Of the time, spent computing: the mean over ranks and epochs",
        ),
        Metric("throughput", "samples/sec", HIGHER, "Of all accelerators"),
        Metric(
            "io_rate",
            "MiB/s",
            HIGHER,
            "Throughput times the record size, before any encoding such as csv or jpeg. Not for"
            " synthetic data",
        ),
        Metric(
            "threshold_met", "", HIGHER, "1 or 0. The run's samples also have the label `verdict`"
        ),
        Metric("eval_accelerator_utilization", "%", HIGHER, "The same utilization, in evaluation"),
        Metric("eval_throughput", "samples/sec", HIGHER, "The same throughput, in evaluation"),
        Metric(
            "checkpoint_time",
            "seconds",
            LOWER,
            "The mean, until every rank's checkpoint is flushed to the storage",
        ),
        Metric("checkpoint_rate", "MiB/s", HIGHER, "The checkpoints' size, over that time"),
        Metric("host_cpu_utilization", "%", NEITHER, "Of each whole machine, while DLIO reads"),
        Metric("host_peak_memory", "MiB", LOWER, "The same"),
        Metric("generation_time", "seconds", LOWER, "Of the data set, with DLIO's start-up"),
        Metric(
            "max_accelerators",
            "accelerators",
            HIGHER,
            "The result of a [search](storage.md#searching)",
        ),
    ),
    varying=(
        *("verdict", "comparable", "not_comparable_reason", "reached_limit", "caches_cleared"),
        *("num_files", "checkpoints", "checkpoint_bytes", "threshold_percent"),
        "cpu_stand_in",
    ),
    trial=("dlio_search_up_to", "num_accelerators"),
)

# Simulated accelerators take no more than they can use, so their number caps the throughput.
_FED = ("simulated_accelerator", "num_accelerators")
_READ = ("data_format", "batch_size", "dlio_search_up_to")
_RANKING = [
    [Criterion("max_accelerators", "accelerators", "search", _FED[:1], _READ)],
    [Criterion("throughput", "samples/sec", "throughput", _FED, _READ, best_word="fastest")],
]

DLIO = Declarations((_DLIO,), _RANKING)
