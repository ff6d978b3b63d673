"""How long a result took, and what it cost."""

from accelbench.metrics import HOURLY, Criterion
from accelbench.results.report.summaries import RunSummary

SECONDS = ("s", "sec", "second", "seconds")
_MILLION = 1e6


def seconds_of(criterion: Criterion, value: float) -> float | None:
    if criterion.is_rate:
        return _MILLION / value
    return value if criterion.unit in SECONDS else None


def _is_rented(run: RunSummary) -> bool:
    """PKB's runs have no bill, and a host of the user's own may be given a machine type."""
    keys = run.run.labels
    if any(key.endswith(("slurm_nodes", "k8s_nodes")) for key in keys):  # A cluster's job has one.
        return False
    has_type = any(key.endswith("machine_type") for key in keys)
    is_static = any(key.endswith("static_hosts") for key in keys)
    return "billed_time" in run.samples or (has_type and not is_static)


def hourly_price(run: RunSummary, price: float | None) -> float | None:
    """Of all of its machines."""
    if price is None or _is_rented(run):
        return run.median(HOURLY)
    counts = [v for k, v in run.run.labels.items() if k.endswith("vm_count") and v.isdecimal()]
    return price * (sum(map(int, counts)) or 1)


def cost(
    run: RunSummary, criterion: Criterion, seconds: float, price: float | None
) -> float | None:
    hourly = hourly_price(run, price)
    by_time = None if hourly is None or not criterion.cost else hourly * seconds / 3600
    if criterion.cost == HOURLY:
        return by_time
    recorded, hourly_then = run.median(criterion.cost), run.median(HOURLY)
    if hourly == hourly_then:
        return recorded
    return recorded * hourly / hourly_then if recorded and hourly and hourly_then else by_time
