"""The metrics and ranking of cluster_boot."""

from accelbench.metrics import LOWER, Criterion, Declarations, Metric, Table

_BOOT = Table(
    "Booting",
    "For Local and static hosts a boot is only the time to connect, and the label "
    "`booted` is `False`.",
    (
        Metric(
            "{Boot|Cluster Boot} Time",
            "seconds",
            LOWER,
            "From the first request to a first command, on each machine and on the slowest",
        ),
        Metric(
            "{Reboot|Cluster Reboot} Time", "seconds", LOWER, "With `--cluster_boot_time_reboot`"
        ),
        Metric(
            "Post Boot Command Latency",
            "seconds",
            LOWER,
            "With `--cluster_boot_post_boot_latency_test_command`",
        ),
    ),
    varying=("scale", "cpu_stand_in"),  # accelbench 0.1.0 labelled a boot with these.
)
_BY_TIME = Criterion(
    "Cluster Boot Time", "seconds", "time", ("booted", "num_vms"), best_word="fastest"
)

CLUSTER_BOOT = Declarations((_BOOT,), [[_BY_TIME]])
