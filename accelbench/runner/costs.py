"""Samples of what a run's rented machines cost, at list prices."""

import math
from collections.abc import Iterator

from accelbench.runner.run_folder import RunState
from accelbench.sample import Sample

_LEAST_BILLED_SECONDS = 60


def cost_of(state: RunState, rate: str = "hourly") -> float | None:
    """None while a machine is held, or if one has no price. `rate` is a key of the bills."""
    bills = state.bills.values()
    if any(bill.get(rate) is None or bill["end"] is None for bill in bills):
        return None
    return state.egress_usd + math.fsum(
        bill[rate] * max(bill["end"] - bill["start"], _LEAST_BILLED_SECONDS) / 3600
        for bill in bills
    )


def cost_of_all_attempts(state: RunState) -> float | None:
    return _sum(cost_of(state), state.earlier_cost)


def most_of_all_attempts(state: RunState) -> float | None:
    """What a budget must reckon with, where the price that was paid is not known exactly."""
    return _sum(cost_of(state, "most_hourly"), state.most_earlier_cost)


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


def samples(state: RunState) -> Iterator[Sample]:
    bills = state.bills.values()
    if not bills or any(bill["end"] is None for bill in bills):
        return
    first, last = min(bill["start"] for bill in bills), max(bill["end"] for bill in bills)
    by_stage: dict[str, float] = {}
    for stage, start, end in state.stage_spans:
        by_stage[stage] = by_stage.get(stage, 0) + max(min(end, last) - max(start, first), 0)
    if (idle := last - first - sum(by_stage.values())) > 1:
        by_stage["idle"] = idle
    for stage, seconds in by_stage.items():
        yield Sample("billed_time", seconds, "seconds", {"stage": stage})

    if (cost := cost_of(state)) is None:
        return
    labels = {key: value for bill in bills for key, value in bill.get("price_labels", {}).items()}
    yield Sample("cost", cost, "USD", labels)
    kept = {bill["slot"]: bill["hourly"] for bill in bills}  # After a failover, the last.
    yield Sample("hourly_price", math.fsum(kept.values()), "USD/hour", labels)
    if state.converged_results and (total := cost_of_all_attempts(state)) is not None:
        each = total / state.converged_results
        yield Sample("cost_per_converged_result", each, "USD", labels)
