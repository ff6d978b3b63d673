"""How long each run may take, and the most that it can cost."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelbench import errors
from accelbench.config import stages
from accelbench.config.invocation import Invocation
from accelbench.config.prices import Prices
from accelbench.config.settings import LONGEST_RUN_MINUTES
from accelbench.config.specs import RunSpec
from accelbench.runner import orders, rates
from accelbench.runner.catalog import Benchmark
from accelbench.runner.data_checks import Egress
from accelbench.runner.rates import Rate

_log = logging.getLogger(__name__)

_DEFAULT_MINUTES = 240
_LEAST_MINUTES = 5
"""What a run is taken to need if its benchmark does not say."""
_HEADROOM = 3
"""The default deadline, as a multiple of the time that the benchmark expects to take."""
_LATE_SECONDS = 30
"""A cloud may act on a deadline this much after it."""
_MARGIN_SECONDS, _MARGIN_SHARE = 180, 0.2


class DoesNotFit(errors.Config.InvalidValue):
    def __init__(self, cap: float, least_usd: float) -> None:
        super().__init__(
            f"The plan does not fit --max_cost_usd={cap:g}: with the shortest useful deadlines it "
            f"can cost ${least_usd:,.2f}, counting every retry and all egress."
        )
        self.least_usd = least_usd


@dataclass(frozen=True)
class Allowance:
    seconds: float
    """For one attempt."""
    attempts: int = 1
    rates: Mapping[str, Mapping[str, Rate]] = field(default_factory=dict)
    """For each rented machine, in each zone that it may end up in."""
    egress_usd: float = 0
    """For one attempt."""
    expected_minutes: float | None = None
    is_enforced: bool = False
    """The provider takes the machines back when the time is up, counted from when they came."""
    counts_only_stalls: bool = False
    """`seconds` is how long a command may show no progress, and the run itself has no limit."""
    later_seconds: float = 0
    """Of the runs that are to have its machines after it."""
    least_seconds: float = 0
    """The shortest deadline that is of any use."""
    price_file: str | None = None
    """For machines whose type is known only once a cluster has given them."""

    @property
    def held_seconds(self) -> int:
        """The provider's deadline for machines that the run asks for."""
        return int(self.seconds + self.later_seconds)

    @property
    def limit_seconds(self) -> float:
        return LONGEST_RUN_MINUTES * 60 if self.counts_only_stalls else self.seconds

    @property
    def unpriced(self) -> list[str]:
        every = (rate for zones in self.rates.values() for rate in zones.values())
        return list(dict.fromkeys(item for rate in every for item in rate.unpriced))

    @property
    def hourly_usd(self) -> float | None:
        """At today's prices as far as they are known, in each machine's dearest zone."""
        each = (max(r.added_usd for r in z.values()) for z in self.rates.values())
        return None if self.unpriced else math.fsum(each)

    @property
    def expected_cost_usd(self) -> float | None:
        """Of one attempt that gets its first zones."""
        if self.unpriced or (self.rates and self.expected_minutes is None):
            return None
        firsts = (next(iter(zones.values())) for zones in self.rates.values())
        hourly = math.fsum(rate.added_usd for rate in firsts)
        return (
            hourly * min(60 * (self.expected_minutes or 0), self.seconds) / 3600 + self.egress_usd
        )

    @property
    def max_cost_usd(self) -> float | None:
        if self.unpriced:
            return None
        machines = self._most_hourly_usd * (self.seconds + _LATE_SECONDS) / 3600
        return self.attempts * (machines + self.egress_usd)

    @property
    def _most_hourly_usd(self) -> float:
        return math.fsum(max(r.most_usd or 0 for r in z.values()) for z in self.rates.values())

    def seconds_for(self, usd: float) -> float:
        """The longest deadline for its machines that so much pays for."""
        hourly = self._most_hourly_usd
        return usd / hourly * 3600 - _LATE_SECONDS if hourly else math.inf

    @property
    def margin_seconds(self) -> float:
        """Work stops this long before a cloud's deadline, to leave time for logs and Cleanup."""
        return min(self.seconds * _MARGIN_SHARE, _MARGIN_SECONDS) if self.is_enforced else 0


def allowances(
    runs: Sequence[RunSpec],
    benchmarks: Mapping[str, Benchmark],
    flags: Invocation,
    run_uri: str,
    egress: Mapping[str, Sequence[Egress]],
    names: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Allowance]:
    """By each run's uid. Raises if they cannot all fit `--max_cost_usd`."""
    names = names or orders.machine_names(runs, run_uri)
    is_whole = len(stages.parse(flags.run_stage)) == len(stages.Stage)
    rents = any(run.rents_machines for run in runs)
    prices = rates.load_prices(flags.price_file, runs) if rents or flags.price_file else None
    wanted, least = {}, {}
    for run in runs:
        allowance = _timed(run, benchmarks[run.name], is_whole=is_whole)
        allowance = replace(allowance, price_file=flags.price_file)
        _check_time(run, allowance)
        if prices and (table := rates.of_machines(run, names[run.uid], prices)):
            moving = _egress_usd(prices, egress.get(run.uid, ()))
            seconds = math.ceil(allowance.seconds)
            allowance = replace(allowance, seconds=seconds, rates=table, egress_usd=moving)
        wanted[run.uid] = replace(allowance, least_seconds=_least_seconds(run, allowance))
        least[run.uid] = replace(allowance, seconds=wanted[run.uid].least_seconds)
    return _capped(wanted, least, flags.max_cost_usd) if flags.max_cost_usd else wanted


def for_held_machines(
    runs: Sequence[RunSpec], benchmarks: Mapping[str, Benchmark]
) -> dict[str, Allowance]:
    """For a later stage. Prices and a cloud's deadline were settled when they were made."""
    return {run.uid: _timed(run, benchmarks[run.name], is_whole=False) for run in runs}


def _check_time(run: RunSpec, allowance: Allowance) -> None:
    expected = allowance.expected_minutes or 0
    if expected * 60 <= allowance.seconds or not allowance.is_enforced:
        return
    if not (given := run.lifecycle.timeout_minutes):
        raise errors.Config.InvalidValue(
            f"{run.label} is expected to take {expected / 1440:,.0f} days on these machines, and "
            f"a deadline can be {LONGEST_RUN_MINUTES // 1440} days at most. Choose faster ones, "
            "or give --timeout_minutes."
        )
    _log.warning(
        "%s is expected to take %.0f minutes, and --timeout_minutes is %g.",
        run.label,
        expected,
        given,
    )


def _timed(run: RunSpec, benchmark: Benchmark, *, is_whole: bool) -> Allowance:
    flags, expected = run.lifecycle, benchmark.expected_minutes(run)
    if expected:
        expected += sum(group.provision_delay_seconds for group in run.vm_groups.values()) / 60
    is_enforced = any(machine.abilities.is_allocated for machine in run.machines)
    minutes = (expected or 0) * _HEADROOM
    if not (expected and is_enforced and is_whole):  # Between stages, the user sets the pace.
        minutes = max(minutes, _DEFAULT_MINUTES + flags.run_stage_time / 60)
    return Allowance(
        seconds=(flags.timeout_minutes or min(minutes, LONGEST_RUN_MINUTES)) * 60,
        attempts=1 + flags.retries,
        expected_minutes=expected,
        is_enforced=is_enforced,
        counts_only_stalls=not (is_enforced or flags.timeout_minutes),
    )


def _least_seconds(run: RunSpec, allowance: Allowance) -> int:
    """The shortest deadline that leaves the run its expected time before the margin."""
    work = 60 * (allowance.expected_minutes or _LEAST_MINUTES)
    if allowance.expected_minutes is None:
        work += run.lifecycle.run_stage_time
    return math.ceil(min(work + _MARGIN_SECONDS, work / (1 - _MARGIN_SHARE), allowance.seconds))


def _egress_usd(prices: Prices, egress: Sequence[Egress]) -> float:
    return math.fsum(
        (prices.per_gb(each.cloud, "egress", each.item) or 0) * each.size / 2**30 for each in egress
    )


def _capped(
    wanted: dict[str, Allowance], least: dict[str, Allowance], cap: float
) -> dict[str, Allowance]:
    if unpriced := sorted({item for each in wanted.values() for item in each.unpriced}):
        raise errors.Config.InvalidValue(
            f"--max_cost_usd cannot be kept: there is no price for {', '.join(unpriced)}. "
            "Give one in a --price_file."
        )
    most, floor = (
        math.fsum(a.max_cost_usd or 0 for a in each.values()) for each in (wanted, least)
    )
    if most <= cap:
        return wanted
    if floor > cap:
        raise DoesNotFit(cap, floor)
    share = (cap - floor) / (most - floor)  # Of the time that each run wants beyond its least.
    _log.info("Deadlines are shortened so that the cost stays within $%g.", cap)
    return {
        uid: replace(
            each, seconds=int(least[uid].seconds + share * (each.seconds - least[uid].seconds))
        )
        if each.rates
        else each
        for uid, each in wanted.items()
    }
