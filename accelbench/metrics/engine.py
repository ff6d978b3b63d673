"""The metrics that the engine adds to the runs of any benchmark."""

from accelbench.metrics.model import HIGHER, LOWER, NEITHER, Metric, Table

_SPANS = (
    "{End to End|Resource Provisioning|Benchmark Prepare|Benchmark Run|Benchmark Cleanup"
    "|Resource Teardown}"
)

_COST = Table(
    "Cost",
    "A run has these once its machines are given back, even if it failed, if they are rented or "
    "have an `--hourly_price_usd`. See "
    "[how cost is counted](results.md#cost).",
    (
        Metric(
            "cost",
            "USD",
            LOWER,
            "Of this attempt at the run, at list prices or your own. Absent if a price is unknown",
        ),
        Metric(
            "cost_per_converged_result",
            "USD",
            LOWER,
            "The cost of all attempts, over the number of finished results, such as "
            "samples of `time_to_train`",
        ),
        Metric("hourly_price", "USD/hour", LOWER, "Of all the run's machines, with their disks"),
        Metric(
            "billed_time",
            "seconds",
            LOWER,
            "For each `stage`, the part of it during which a machine was billed. `idle` is time"
            " between commands",
        ),
    ),
)
_TELEMETRY = Table(
    "Telemetry",
    "For the timed part of each call of `Run`. See [GPUs and TPUs during a "
    "run](gpus.md#telemetry).",
    (
        Metric(
            "{gpu|tpu}_utilization",
            "%",
            HIGHER,
            "The mean over time and devices. Labels give the `lowest_device` and `highest_device`",
        ),
        Metric("gpu_power", "W", NEITHER, "The same"),
        Metric("gpu_clock", "MHz", HIGHER, "The same"),
        Metric("{gpu|tpu}_peak_memory", "MiB", LOWER, "The highest reading of any device"),
        Metric("gpu_peak_temperature", "C", LOWER, "The same"),
        Metric(
            "throttled_time",
            "seconds",
            LOWER,
            "Of the worst GPU: slowed by heat, by its hardware, or by a power limit below its "
            "default that the run did not ask for",
        ),
        Metric(
            "power_limited_time",
            "seconds",
            NEITHER,
            "The longest that any GPU ran at its power limit, which is normal at full load",
        ),
        Metric(
            "energy{_to_train|}",
            "J",
            LOWER,
            "Of the GPUs alone: the first in a run that converged, and else the second. Left "
            "out unless readings cover 90% of the time on every GPU",
        ),
        Metric(
            "samples_per_joule",
            "samples/J",
            HIGHER,
            "The run's `speed` or `throughput`, over the mean power of all GPUs",
        ),
        Metric(
            "joules_per_token",
            "J/token",
            LOWER,
            "The mean power of all GPUs, over the tokens a second: trained, or in serving put out",
        ),
        Metric(
            "telemetry_cpu",
            "%",
            LOWER,
            "Of one core: what the readings themselves took on the machine, start-up included",
        ),
    ),
)
_STAGING = Table(
    "Staging",
    "For each machine and [data set](data.md#staging).",
    (
        Metric("staging_time", "seconds", LOWER, "Until the data was there and verified"),
        Metric("staging_rate", "MB/s", HIGHER, "Of what had to be fetched, if anything"),
        Metric(
            "snapshot_time",
            "seconds",
            LOWER,
            "In `pkb data disk`, from unmounting the disk until its snapshot is ready",
        ),
    ),
)
_TIMING = Table(
    "Timing",
    "`--timing_measurements` chooses among the first three rows. `End to End` needs all"
    " five stages to succeed in one command.",
    (
        Metric(f"{_SPANS} Runtime", "seconds", LOWER, "Of the run, and of each stage"),
        Metric(f"{_SPANS} Start Timestamp", "seconds", NEITHER, "When each began, in Unix time"),
        Metric(f"{_SPANS} Stop Timestamp", "seconds", NEITHER, "When each ended"),
        Metric(
            "Run {Started|Failed}",
            "seconds",
            NEITHER,
            "In Unix time. The first needs `--create_started_run_sample`. A failed run with no "
            "other samples gets the second only with `--create_failed_run_samples`",
        ),
    ),
)
_FACTS = Table(
    "Machine facts",
    "For each machine of a run that succeeded. They only carry labels, and have the "
    "value 0 as in PKB.",
    (
        Metric(
            "{lscpu|proccpu|proccpu_mapping|cpu_vuln}",
            "",
            NEITHER,
            "The processors, their places and their vulnerabilities",
        ),
        Metric("{gcc|glibc}_version", "", NEITHER, "In the label `versioninfo`"),
    ),
)

TABLES = (_COST, _TELEMETRY, _STAGING, _TIMING, _FACTS)
