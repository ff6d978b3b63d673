"""A run's claim on its resources, within EC2's rules for tags."""

from collections.abc import Mapping
from typing import Any

from accelbench.config import secrets
from accelbench.config.checks import parse_metadata
from accelbench.providers import claims
from accelbench.providers.base import Order, Resource

NAME = "accelbench-name"
"""We go by this, because people edit `Name` in the console."""
HOST_KEY = "accelbench-host-key"
_MOST_TAGS = 50


def specifications(
    order: Order,
    resource: Resource,
    kinds: list[str],
    own: Mapping[str, str] | None = None,
    users: tuple[str, ...] = (),
) -> list[dict[str, Any]]:
    """For a create request, so that nothing ever exists untagged."""
    names = dict.fromkeys((NAME, "Name"), resource.name)
    tags = {**claims.labels(order, resource.expires), **names, **(own or {})}
    extra = parse_metadata([*order.run.reporting.metadata, *users])
    for key, value in secrets.hidden(extra).items():
        tags.setdefault(key[:127], value)
    listed = [{"Key": key, "Value": value[:256]} for key, value in tags.items()][:_MOST_TAGS]
    return [{"ResourceType": kind, "Tags": listed} for kind in kinds]


def of(found: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", ())}
