"""The metrics and ranking of mlcube."""

from accelbench.benchmarks.training import metrics as training
from accelbench.metrics import (
    HIGHER,
    HOURLY,
    LOWER,
    Criterion,
    Declarations,
    Metric,
    Table,
)

_CUBES = Table(
    "MLCube",
    "Beside those of [MLPerf Training](#mlperf-training). See [MLCube](mlcube.md).",
    (
        Metric(
            "task_time",
            "seconds",
            LOWER,
            "Of each task, by the machine's clock, with the container's start and removal",
        ),
        Metric("throughput", "samples/s", HIGHER, "A valid result of LoadGen or DLIO"),
        Metric("throughput", "tokens/s", HIGHER, "The same, of a language model"),
        Metric("throughput", "samples/query", HIGHER, "The same, of MultiStream before round 2.0"),
        Metric("latency", "ns", LOWER, "A valid result of SingleStream or MultiStream"),
    ),
    varying=("converged", "comparable", "not_comparable_reason", "log"),
)

_OF_A_CUBE = ("cube", "task", "model", "scenario")
_BY_SCORE = (
    training.BY_TIME,
    Criterion.of_rate("throughput", "samples/s", "samples", "kind"),
    Criterion.of_rate("throughput", "tokens/s", "tokens"),
    Criterion("throughput", "samples/query", "streams"),
    Criterion("latency", "ns", "latency", best_word="fastest"),
)
_BY_TASK_TIME = Criterion(
    "task_time",
    "seconds",
    "running time",
    conditions=("task_number",),
    cost=HOURLY,
    best_word="fastest",
)
_RANKING = [
    [each._replace(parts=_OF_A_CUBE) for each in group]
    for group in (_BY_SCORE, [training.BY_SPEED], [_BY_TASK_TIME])
]

MLCUBE = Declarations((training.RESULTS, _CUBES), _RANKING, training.correct_short_runs)
