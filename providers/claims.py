"""Names and labels, by which anyone can tell that a resource is ours and when it expires."""

import getpass
import hashlib
import time
from collections.abc import Mapping

from accelbench.config import secrets
from accelbench.providers.base import Order

EXPIRES = "accelbench-expires"
RUN_ID = "perfkit_uuid"


def run_tag(order: Order) -> str:
    """Starts the name of everything that supports the attempt's machines."""
    run_uri = order.run_id.partition("-")[0].lower()
    return f"pkb-{run_uri}-{hashlib.sha256(order.run_id.encode()).hexdigest()[:8]}"


def expiry(order: Order, wait_seconds: int = 0) -> int:
    """When machines that are asked for now are surely no longer wanted."""
    creation = int(order.run.ssh.outage_seconds)  # The longest that we wait for one.
    return int(time.time()) + wait_seconds + creation + order.seconds


def labels(order: Order, expires: int) -> dict[str, str]:
    """Each cloud still has to bend them to its own rules."""
    run = order.run
    return {
        EXPIRES: str(expires),
        RUN_ID: order.run_id,
        "owner": secrets.hidden(run.reporting.owner) or getpass.getuser(),
        "benchmark": run.name,
        "benchmark_uid": run.uid,
        "create_time_utc": _utc(time.time()),
        "timeout_utc": _utc(expires),
    }


def claim_in(found: Mapping[str, str]) -> tuple[str, int] | None:
    """The run id and the expiry, if the labels are accelbench's."""
    try:
        return str(found[RUN_ID]), int(found[EXPIRES])
    except (ValueError, KeyError, TypeError):
        return None


def _utc(seconds: float) -> str:
    return time.strftime("%Y%m%dt%H%M%Sz", time.gmtime(seconds))
