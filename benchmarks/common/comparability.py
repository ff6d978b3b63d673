"""The labels `scale`, `comparable` and `not_comparable_reason`, for the samples of any workload.

Comparable means: with published MLPerf results.
"""

import logging
from typing import Any

from accelbench.benchmark_spec import BenchmarkSpec

_log = logging.getLogger(__name__)


def set_scale(spec: BenchmarkSpec[Any], scale: str, reason: str | None = None) -> None:
    """Labels the run and tells the user. It is comparable unless there is a reason, or was one."""
    reason = why_not(spec) or reason
    spec.run_labels |= labels(scale, reason)
    remark = f" ({reason}; not comparable with MLPerf results)" if reason else ""
    _log.info("Scale: %s%s.", scale, remark)


def not_comparable(spec: BenchmarkSpec[Any], reason: str) -> None:
    """Before or after `set_scale`. The first reason stands."""
    spec.run_labels |= verdict(why_not(spec) or reason)


def why_not(spec: BenchmarkSpec[Any]) -> str | None:
    return spec.run_labels.get("not_comparable_reason")


def labels(scale: str, reason: str | None) -> dict[str, Any]:
    """For samples whose verdict is not that of the whole run."""
    return {"scale": scale, **verdict(reason)}


def verdict(reason: str | None) -> dict[str, Any]:
    if reason:
        return {"comparable": False, "not_comparable_reason": reason}
    return {"comparable": True}
