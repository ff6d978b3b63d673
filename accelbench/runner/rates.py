"""What an hour of each rented machine costs, in each zone that it may end up in."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelbench import providers
from accelbench.config.prices import Entry, Price, Prices
from accelbench.config.specs import RunSpec
from accelbench.config.spelling import suggest
from accelbench.providers.base import Charge, Order
from accelbench.runner import orders

_log = logging.getLogger(__name__)


class Rate(NamedTuple):
    usd: float | None
    """At today's list prices."""
    most_usd: float | None
    """That it can add to the bill, also where spot prices rise or we lack a region's prices."""
    labels: dict[str, str]
    unpriced: tuple[str, ...] = ()
    is_prepaid: bool = False
    """The machine itself is. `usd` still has its price, and is None if that is not known."""

    @property
    def added_usd(self) -> float:
        """What it is expected to add to the bill."""
        return (None if self.is_prepaid else self.usd) or self.most_usd or 0


def load_prices(user_file: str | None, runs: Sequence[RunSpec]) -> Prices:
    """Refuses a line of the user's that names nothing, as the shipped price would stand in."""
    if any(run.reporting.hourly_price_usd for run in runs) and not any(
        run.unrented_hourly_usd for run in runs
    ):
        _log.warning("--hourly_price_usd has no effect on rented machines. Give --price_file.")
    prices = Prices(user_file)
    for entry in prices.own_entries():
        if providers.bills(entry.cloud) and (problem := _problem(entry, prices, runs)):
            raise entry.node.invalid(problem)
    return prices


def _problem(entry: Entry, prices: Prices, runs: Sequence[RunSpec]) -> str | None:
    name, section, item, _ = entry
    cloud, shipped = providers.billing(name), prices.shipped_items(name, section)
    line = item if item in shipped else cloud.price_line(section, item)
    if line == item or item in _rented_names(runs):
        return None
    if line:
        return f"{name} prices that by the line '{line}'."
    if section == "region" and shipped:
        return f"'{item}' is not a region of {name}. One looks like {shipped[0]}."
    return f"{name} has no '{item}' that we know of.{suggest(item, shipped)}"


def _rented_names(runs: Sequence[RunSpec]) -> Iterator[str]:
    """Of what they are charged for, and where. These may be newer than our tables."""
    for run in runs:
        for order in orders.billed_in(run):
            cloud = providers.billing(order.cloud)
            yield from map(cloud.region_of, orders.allowed_zones(order))
            for slot in order.slots:
                yield from (charge.item for charge in cloud.charges(run, slot.spec))


def of_machines(run: RunSpec, names: Sequence[str], prices: Prices) -> dict[str, dict[str, Rate]]:
    """By machine, and then by zone in the order in which they are tried."""
    found: dict[str, dict[str, Rate]] = {}
    is_bid_low = False
    for order in orders.billed_in(run, names):
        cloud = providers.billing(order.cloud)
        for slot in order.slots:
            charges, found[slot.name] = cloud.charges(run, slot.spec), {}
            for zone in orders.allowed_zones(order):
                rate = _rate(prices, order.cloud, charges, cloud.region_of(zone))
                if rate.most_usd and rate.most_usd < rate.added_usd:
                    rate, is_bid_low = rate._replace(usd=rate.most_usd), True
                found[slot.name][zone] = rate
    if is_bid_low:
        _log.warning("The most that %s may pay is under the price table's spot price.", run.label)
    return found


def of_allocation(order: Order, user_file: str | None) -> Rate | None:
    """For a cluster's machines, once they are known. They add nothing to a cloud's bill."""
    if order.run.unrented_hourly_usd:  # That is counted for the time in use.
        return Rate(0, 0, {})
    if not (shares := providers.allocator(order.cloud).shares(order)):
        return None
    prices = Prices(user_file)
    each = [_rate(prices, cloud, [charge], region) for cloud, region, charge in shares]
    if any(rate.usd is None for rate in each):
        return None
    items = ", ".join(sorted({f"{c.quantity:g} x {c.item} ({c.model})" for *_, c in shares}))
    labels = each[0].labels | {"priced_as": items}
    return Rate(math.fsum(rate.usd or 0 for rate in each), 0, labels)


def _rate(prices: Prices, cloud: str, charges: Sequence[Charge], region: str) -> Rate:
    today = [prices.hourly(cloud, each.item, each.model, region) for each in charges]
    most = [_ceiling(prices, cloud, each, region) for each in charges]
    return Rate(
        usd=_total(charges, [price.usd if price else None for price in today]),
        most_usd=_total(charges, most),
        labels=_labels(today[0]),  # The machine comes first, and its disks cost little beside it.
        unpriced=tuple(
            f"{charge.item} ({charge.ceiling or charge.model})"
            for charge, usd in zip(charges, most, strict=True)
            if usd is None
        ),
        is_prepaid=charges[0].is_prepaid,
    )


def _ceiling(prices: Prices, cloud: str, charge: Charge, region: str) -> float | None:
    if charge.is_prepaid:
        return 0
    limit = charge.ceiling or charge.model
    if not isinstance(limit, str):
        return limit
    price = prices.hourly(cloud, charge.item, limit, region)
    return price.most_usd if price else None


def _total(charges: Sequence[Charge], each: Sequence[float | None]) -> float | None:
    pairs = zip(charges, each, strict=True)
    return None if None in each else math.fsum(c.quantity * (usd or 0) for c, usd in pairs)


def _labels(price: Price | None) -> dict[str, str]:
    labels = {"price_date": price.date, "price_region": price.region} if price else {}
    return {name: value for name, value in labels.items() if value}
