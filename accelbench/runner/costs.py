"""Samples of what a run's machines cost: at list prices, or at --hourly_price_usd."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from accelbench.config.stages import Stage
from accelbench.runner.run_folder import RunState
from accelbench.sample import Sample

_LEAST_BILLED_SECONDS = 60


def least_seconds(bill: Mapping[str, Any]) -> float:
    """A machine's minimum is charged once, however many runs take turns on it."""
    return float(bill.get("least_seconds", _LEAST_BILLED_SECONDS))


def cost_of(state: RunState, rate: str = "hourly") -> float | None:
    """None while a machine is held, or if one has no price. `rate` is a key of the bills."""
    bills = state.bills.values()
    if any(bill.get(rate) is None or bill["end"] is None for bill in bills):
        return None
    unrented = (state.unrented_hourly_usd or 0) * _seconds_in_use(state) / 3600
    rented = math.fsum(
        bill[rate] * max(bill["end"] - bill["start"], least_seconds(bill)) / 3600 for bill in bills
    )
    return state.egress_usd + unrented + rented


def cost_of_all_attempts(state: RunState) -> float | None:
    return _sum(cost_of(state), state.earlier_cost)


def most_of_all_attempts(state: RunState) -> float | None:
    """What a budget must reckon with, where the price that was paid is not known exactly."""
    return _sum(cost_of(state, "most_hourly"), state.most_earlier_cost)


def hourly(state: RunState) -> float | None:
    """Of all the run's machines. None if a rented one has no price, or if none has one."""
    # After a failover, a slot's last bill counts.
    kept = {bill["slot"]: bill["hourly"] for bill in state.bills.values()}
    if None in kept.values() or not (kept or state.unrented_hourly_usd):
        return None
    return math.fsum([*kept.values(), state.unrented_hourly_usd or 0])


def _seconds_in_use(state: RunState) -> float:
    """A wait in a cluster's queue costs nothing, and nor does the time between commands."""
    return math.fsum(
        end - start for stage, start, end in state.stage_spans if stage != Stage.PROVISION
    )


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


def samples(state: RunState) -> Iterator[Sample]:
    bills = state.bills.values()
    stages = {stage for stage, _, _ in state.stage_spans}
    has_used_own = state.unrented_hourly_usd and stages >= {Stage.PREPARE, Stage.TEARDOWN}
    if not (bills or has_used_own) or any(bill["end"] is None for bill in bills):
        return
    if bills:
        yield from _billed_times(state)
    if (cost := cost_of(state)) is None:
        return
    labels = {key: value for bill in bills for key, value in bill.get("price_labels", {}).items()}
    yield Sample("cost", cost, "USD", labels)
    yield Sample("hourly_price", hourly(state), "USD/hour", labels)
    if state.converged_results and (total := cost_of_all_attempts(state)) is not None:
        each = total / state.converged_results
        yield Sample("cost_per_converged_result", each, "USD", labels)


def _billed_times(state: RunState) -> Iterator[Sample]:
    bills = state.bills.values()
    first, last = min(bill["start"] for bill in bills), max(bill["end"] for bill in bills)
    by_stage: dict[str, float] = {}
    for stage, start, end in state.stage_spans:
        by_stage[stage] = by_stage.get(stage, 0) + max(min(end, last) - max(start, first), 0)
    if (idle := last - first - sum(by_stage.values())) > 1:
        by_stage["idle"] = idle
    for stage, seconds in by_stage.items():
        yield Sample("billed_time", seconds, "seconds", {"stage": stage})
