"""What `--dry_run` prints."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from accelbench.cli.reports import as_json, flag_text
from accelbench.config.invocation import Invocation
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.config.spelling import counted
from accelbench.providers.base import Request
from accelbench.runner import orders, reservations, turns
from accelbench.runner.budget import Allowance
from accelbench.runner.catalog import Benchmark


class Plan(NamedTuple):
    run: RunSpec
    allowance: Allowance
    requests: Sequence[Request]
    benchmark: Benchmark
    reuses_machines_of: str | None = None
    """The uid of the run that rents them."""


def render(plans: Sequence[Plan], rotations: Sequence[turns.Rotation], flags: Invocation) -> str:
    reuses = flags.reuse_machines
    renters = {run.uid: first.uid for first, *others in rotations for run in others}
    saving = turns.saving([(p.run, p.allowance) for p in plans if p.run.uid in renters])
    if reuses:
        plans = [_in_turn(p, renters[p.run.uid]) if p.run.uid in renters else p for p in plans]
    expected = _total(plan.allowance.expected_cost_usd for plan in plans)
    most = _total(plan.allowance.max_cost_usd for plan in plans)
    if flags.format == "json":
        costs = {"expected_cost_usd": expected, "max_cost_usd": most}
        reuse = {"enabled": reuses, **saving._asdict()}
        return as_json({"runs": list(map(_document, plans)), **costs, "reuse_machines": reuse})
    cost = "at an unknown cost" if most is None else f"for at most ${most:,.2f}"
    if not any(machine.abilities.is_rented for plan in plans for machine in plan.run.machines):
        cost = "with nothing to rent"  # Which is not to say that a cluster's machines are free.
    elif expected:
        cost = f"for about ${expected:,.2f} and at most ${most:,.2f}"
    if most and any(r.slot and not r.protection for plan in plans for r in plan.requests):
        cost += " if this process lives to delete them"
    lines = [line for plan in plans for line in _lines(plan)]
    if unchecked := dict.fromkeys(subject for plan in plans for subject in _unchecked(plan)):
        lines += ["Not checked:", *(f"  {subject}" for subject in unchecked)]
    if reuses or saving.machines_saved:
        lines.append(_saving(saving, reuses=reuses))
    runs = "1 run" if len(plans) == 1 else f"{len(plans)} runs"
    return "\n".join([*lines, f"{runs} planned, {cost}. Nothing was started."])


def _in_turn(plan: Plan, renter: str) -> Plan:
    minutes = plan.allowance.expected_minutes
    less = minutes and minutes - turns.saved_minutes(plan.allowance)
    allowance = replace(plan.allowance, expected_minutes=less)
    return plan._replace(allowance=allowance, requests=(), reuses_machines_of=renter)


def _saving(saving: turns.Saving, *, reuses: bool) -> str:
    count, minutes, usd = saving
    if not count:
        return "--reuse_machines saves nothing: no two runs ask a provider for the same machines."
    return (
        f"--reuse_machines {'saves' if reuses else 'would save'} {counted(count, 'machine')}"
        f": about {minutes:,.0f} minutes{f' and ${usd:,.2f}' if usd else ''} of provisioning, "
        "and installing and staging again."
    )


def _total(costs: Iterable[float | None]) -> float | None:
    each = list(costs)
    return None if None in each else math.fsum(filter(None, each))


def _unchecked(plan: Plan) -> Iterator[str]:
    if plan.allowance.rates:
        yield "your credentials, rights and free quota, and what the zone offers: see `pkb doctor`"
        yield "whether the zone has machines free, which only asking for them tells"
    if name := reservations.name_of(plan.run):
        yield f"the zone, type, room and end of the {name}, which may shorten the deadline"
    if plan.run.datasets:
        yield "whether the data is there and fits, and what moving it costs: a run looks first"


def _document(plan: Plan) -> dict[str, Any]:
    run, allowance = plan.run, plan.allowance
    calls = [(r.slot, {"api": r.api, "method": r.method, "body": r.body}) for r in plan.requests]
    network = orders.fast_network(run)
    return {
        "benchmark": run.name,
        "name": run.label,
        "uid": run.uid,
        "flags": run.shown_flags,
        "vm_groups": {
            name: {"vm_count": group.vm_count, "machines": list(map(_machine, group.machines))}
            for name, group in run.vm_groups.items()
            if name not in run.tpu_groups
        },
        "tpu_groups": {
            name: _without_empty(asdict(group)) for name, group in run.tpu_groups.items()
        },
        "fast_network": network and network._asdict(),
        "expected_minutes": allowance.expected_minutes,
        "deadline_seconds": allowance.seconds,
        "reuses_machines_of": plan.reuses_machines_of,
        "deadline_counts_only_stalls": allowance.counts_only_stalls,
        "hourly_usd": allowance.hourly_usd,
        "expected_cost_usd": allowance.expected_cost_usd,
        "max_cost_usd": allowance.max_cost_usd,
        "quota": [
            {"name": each.name, "amount": each.amount, "location": each.location}
            for each in orders.quotas(run)
        ],
        "caveats": plan.benchmark.caveats(run),
        "not_checked": list(_unchecked(plan)),
        "requests": [call for slot, call in calls if slot],
        "supporting_requests": [call for slot, call in calls if not slot],
    }


def _machine(machine: MachineSpec) -> dict[str, Any]:
    host = asdict(machine.host) | {"password": None} if machine.host else {}
    disks = [_without_empty(asdict(disk)) for disk in machine.disks]
    return _without_empty(
        {"cloud": machine.cloud, **host, **asdict(machine.vm_spec), "disks": disks}
    )


def _without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, (), [])}


def _lines(plan: Plan) -> Iterator[str]:
    run, minutes = plan.run, plan.allowance.expected_minutes
    label = f" ({run.label})" if run.label != run.name else ""
    yield f"{run.uid}{label}  {flag_text(run.shown_flags)}".rstrip()
    yield from _what_is_ordered(plan)
    if minutes is not None:
        yield f"  time: about {minutes:,.0f} minutes"
    if rented := [request for request in plan.requests if request.slot]:
        keepers = dict.fromkeys(r.protection or "only this process and pkb sweep" for r in rented)
        deadline = f"{plan.allowance.seconds / 60:,.0f} minutes"
        if plan.allowance.later_seconds:
            deadline += f", and {plan.allowance.held_seconds / 60:,.0f} for all turns"
        yield f"  deadline: {deadline} (kept by: {'; '.join(keepers)})"
    if plan.reuses_machines_of:
        minutes = plan.allowance.seconds / 60
        yield f"  deadline: {minutes:,.0f} minutes, on the machines of {plan.reuses_machines_of}"
    if plan.allowance.rates:
        yield from _cost(plan.allowance)
    yield from (f"  caveat: {caveat}" for caveat in plan.benchmark.caveats(run))


def _what_is_ordered(plan: Plan) -> Iterator[str]:
    run = plan.run
    for name, group in run.vm_groups.items():
        kinds = Counter(map(_describe, group.machines))
        machines = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
        yield f"  {name}: {machines or 'no machines'}"
    if reservation := reservations.name_of(run):
        yield f"  zone: that of the {reservation}"
    elif zones := dict.fromkeys(zone for zones in plan.allowance.rates.values() for zone in zones):
        yield f"  zones, in order: {', '.join(zones)}"
    if network := orders.fast_network(run):
        cards = counted(network.cards, "card")
        yield f"  fast network: {network.kind}, {network.gigabits:,} Gbit/s over {cards} a machine"
    if quotas := orders.quotas(run):
        yield f"  quota: {', '.join(f'{q.amount:,g} {q.name} ({q.location})' for q in quotas)}"


def _cost(allowance: Allowance) -> Iterator[str]:
    if allowance.max_cost_usd is None:
        yield f"  cost: unknown, as there is no price for {', '.join(allowance.unpriced)}"
        return
    rates = [pair for zones in allowance.rates.values() for pair in zones.items()]
    dates = dict.fromkeys(filter(None, (rate.labels.get("price_date") for _, rate in rates)))
    parts = [f"${allowance.hourly_usd:,.2f} an hour"]
    if allowance.expected_cost_usd is not None:
        parts.append(f"about ${allowance.expected_cost_usd:,.2f} in all")
    attempts = f" in {allowance.attempts} attempts" if allowance.attempts > 1 else ""
    parts.append(f"at most ${allowance.max_cost_usd:,.2f}{attempts}")
    yield f"  cost: {', '.join(parts)}" + (f" (prices of {' and '.join(dates)})" if dates else "")
    if any(rate.is_prepaid for _, rate in rates):
        yield "        That leaves out the machines themselves, which are paid for already."
    if unlisted := dict.fromkeys(zone for zone, rate in rates if "price_region" in rate.labels):
        yield (
            f"        We have no prices for {', '.join(unlisted)}, so the most is reckoned above "
            "those of the dearest region. See --price_file."
        )


def _describe(machine: MachineSpec) -> str:
    if machine.host:
        return f"static host {machine.host.ip_address}"
    if machine.tpu:
        return (
            f"{machine.cloud} TPU {machine.tpu.tpu_type} {machine.tpu.tpu_topology or ''}".rstrip()
        )
    spec = machine.vm_spec
    gpus = None
    if spec.gpu_type or spec.gpu_count:
        count = spec.gpu_count or 1
        gpus = f"with {count} {spec.gpu_type or ('GPUs' if count > 1 else 'GPU')}"
    elif machine.abilities.is_pod:  # Whatever its node has.
        gpus = "with no GPU"
    return " ".join(filter(None, (machine.cloud, spec.machine_type, gpus)))
