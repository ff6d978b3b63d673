"""The create requests, as the JSON that the APIs define. A dry run prints exactly these."""

from accelbench import errors
from accelbench.providers.base import Order, Request
from accelbench.providers.gcp import access, instance_body, ownership, tpu_body
from accelbench.providers.gcp.body_parts import (
    Json,
    Parts,
    name_of,
    region_of,
    wait_seconds,
)

__all__ = ["Bodies", "Json", "name_of", "region_of", "wait_seconds"]


class Bodies:
    def __init__(self, order: Order, project: str) -> None:
        self._parts = Parts(order, project)

    def firewall(self) -> list[Request]:
        parts, order = self._parts, self._parts.order
        if order.run.placement.skip_firewall_rules:
            return []
        slices = [shape.tpu for shape in parts.shapes.values() if shape.tpu]
        has_peers = len(order.slots) > 1 or any(not tpu.is_single_host for tpu in slices)
        # They must outlast machines that came only after a wait in every zone.
        zones = 1 + len(order.run.placement.zone) + len(order.run.placement.failover_zones)
        waits = max(wait_seconds(order, shape) for shape in parts.shapes.values()) * zones
        expires = parts.expires + waits + 3600
        network = parts.network(order.slots[0]) or parts.path("global/networks", "default")
        return [
            Request(
                parts.support("firewall", rule["name"], "global", expires),
                "compute",
                "firewalls.insert",
                rule,
            )
            for rule in access.firewall_rules(order, network, expires, has_peers=has_peers)
        ]

    def machines(self) -> list[Request]:
        parts = self._parts
        policy = self._placement_policy()
        requests = [policy] if policy else []
        for slot in parts.order.slots:
            if parts.shapes[slot.name].api == "compute":
                requests.append(
                    instance_body.request(parts, slot, policy.resource.name if policy else None)
                )
            else:
                requests += [*tpu_body.disk_requests(parts, slot), tpu_body.request(parts, slot)]
        return requests

    def _placement_policy(self) -> Request | None:
        parts = self._parts
        shapes, style = list(parts.shapes.values()), parts.order.run.placement.placement_group_style
        if len(shapes) == 1 or style == "none":
            return None
        # A reservation has its own placement.
        if parts.options.reservation or not all(shape.traits.is_compact for shape in shapes):
            if style in ("cluster", "COLLOCATED"):
                raise errors.Config.InvalidValue(
                    "These machines take no compact placement policy. "
                    "Use --placement_group_style=cluster_if_supported."
                )
            return None
        name = f"{ownership.run_tag(parts.order)}-{parts.order.slots[0].name.rpartition('-')[2]}"
        body = {
            "name": name,
            "description": ownership.description(parts.order, parts.expires),
            "groupPlacementPolicy": {"collocation": "COLLOCATED"},
        }
        resource = parts.support("resourcePolicy", name, region_of(parts.zone), parts.expires)
        return Request(resource, "compute", "resourcePolicies.insert", body)
