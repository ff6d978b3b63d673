"""Reads what a benchmark's module declares, and refuses a module that cannot be used."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeVar

from accelbench import errors
from accelbench.metrics import criteria
from accelbench.metrics.model import Criterion, Metric, Ranking

_T = TypeVar("_T")
PREPARE_FUNCTIONS = {
    "prepare_system": "PrepareSystem",
    "install_packages": "InstallPackages",
    "start_services": "StartServices",
    "prepare": "Prepare",
}


def check(module: ModuleType) -> None:
    def has(name: str, kind: Any) -> bool:
        return isinstance(getattr(module, name, None), kind)

    missing = [name for name in ("BENCHMARK_NAME", "BENCHMARK_CONFIG") if not has(name, str)]
    if not any(has(name, Callable) for name in PREPARE_FUNCTIONS.values()):
        missing.append("Prepare")
    missing += [name for name in ("Run", "Cleanup") if not has(name, Callable)]
    if missing:
        raise errors.Config.MissingOption(
            f"{module.__file__} is not a benchmark: it lacks {', '.join(missing)}."
        )
    if problem := next(_problems(module), None):
        raise errors.Config.InvalidValue(f"{module.__file__}: {problem}.")


def declared(module: ModuleType, name: str, kind: type[_T]) -> tuple[_T, ...]:
    """Empty if the module uses the name for something else, as one written for PKB may."""
    items = _items(getattr(module, name, ()))
    return tuple(each for each in items if isinstance(each, kind))


def ranking(module: ModuleType) -> Ranking:
    groups = _items(getattr(module, "RANKING", ()))
    return [group for group in groups if _is_list_of(group, Criterion)]


def _problems(module: ModuleType) -> Iterator[str]:
    metrics = declared(module, "METRICS", Metric)
    if isinstance(getattr(module, "METRICS", None), Metric):
        yield "METRICS must be a list, as in [Metric(...)]"
    for metric in metrics:
        if not isinstance(metric.higher_is_better, bool | None):
            yield f"the direction of '{metric.name}' must be HIGHER, LOWER or NEITHER"
    groups = getattr(module, "RANKING", ())
    if isinstance(groups, Criterion) or declared(module, "RANKING", Criterion):
        yield "RANKING must be a list of groups, as in [[Criterion(...)]]"
    directed = {(n, m.unit) for m in metrics if m.higher_is_better is not None for n in m.names}
    for each in (each for group in ranking(module) for each in group):
        yield from criteria.problems(each, metrics)
        if (each.metric, each.unit) not in directed:
            yield f"RANKING has '{each.metric}' in '{each.unit}', but METRICS gives it no direction"


def _items(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()


def _is_list_of(value: object, kind: type) -> bool:
    return bool(items := _items(value)) and all(isinstance(each, kind) for each in items)
