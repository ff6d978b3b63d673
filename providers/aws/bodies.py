"""The create requests, as boto3 takes them. A dry run prints them with placeholders."""

import secrets
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from accelbench.config.options import build
from accelbench.providers import claims, ssh_access
from accelbench.providers.aws import access, hardware, instance_body, lookups, resources, tags
from accelbench.providers.aws.connection import Json, Region
from accelbench.providers.aws.lookups import Image, Network
from accelbench.providers.aws.options import Options
from accelbench.providers.aws.shape import shape_of
from accelbench.providers.base import Order, Request, Resource, Slot

_SUPPORTS_OUTLAST_SECONDS = 3600


@dataclass(frozen=True)
class Ec2Request(Request):
    complete: Callable[[], Json] = dict
    """`body` with its placeholders looked up. It is the same each time, as a client token needs."""
    rules: Callable[[str], list[Json]] | None = None
    """Of a security group, given its id."""


class Bodies:
    """A key pair and a security group hold in one region, so each try in a zone has its own."""

    def __init__(self, order: Order, account: str) -> None:
        self._order = order
        self._account = account
        self._options = build(Options, order.run.flags)
        self._zone = order.zone or ""
        self._region = Region(hardware.region_of(self._zone), self._options.api_endpoint)
        self._shapes = {slot.name: shape_of(order.run, slot.spec) for slot in order.slots}
        self._expires = claims.expiry(order)
        suffix = "0000" if order.is_dry_run else secrets.token_hex(2)
        self._name = f"{claims.run_tag(order)}-{suffix}"
        has_group = not order.run.placement.skip_firewall_rules
        self._group = self._support("security-group") if has_group else None
        can = all(hardware.takes_cluster_placement(s.instance_type) for s in self._shapes.values())
        self._is_clustered = order.is_clustered("cluster placement group", is_possible=can)
        self._network = cache(self._look_up_network)

    def requests(self) -> list[Request]:
        order, name = self._order, self._name
        key = {"KeyName": name, "PublicKeyMaterial": ssh_access.public_key(order)}
        found: list[Request] = [self._simple("key-pair", "ImportKeyPair", key)]
        if self._group:
            found.append(self._security_group(self._group))
        if self._is_clustered:
            cluster = {"GroupName": name, "Strategy": "cluster"}
            found.append(self._simple("placement-group", "CreatePlacementGroup", cluster))
        # A GPU instance takes minutes to shut down, and holds on to its groups until then.
        found = [replace(request, can_wait_for_teardown=True) for request in found]
        return [*found, *map(self._instance, order.slots)]

    def _look_up_network(self) -> Network:
        types = [shape.instance_type for shape in self._shapes.values()]
        return lookups.network(self._region, self._zone, types, self._options)

    def _simple(self, kind: str, method: str, body: Json) -> Request:
        resource = self._support(kind)
        body = body | self._tagged(resource)
        return Ec2Request(resource, "ec2", method, body, complete=lambda: body)

    def _security_group(self, resource: Resource) -> Request:
        order, run = self._order, self._order.run
        ranges = (
            access.source_ranges(run, s.spec, is_dry_run=order.is_dry_run) for s in order.slots
        )
        sources = sorted({source for each in ranges for source in each})
        body = {
            "GroupName": self._name,
            "Description": f"SSH from {', '.join(sources)}"[:255],
            "VpcId": self._options.vpc or "(the subnet's VPC)",
            **self._tagged(resource),
        }

        def rules(group_id: str) -> list[Json]:
            if sum(spec.cloud == "AWS" for spec in run.machines) > len(order.slots):
                # The others are in groups that may not exist yet.
                peers = lookups.address_ranges(self._region, self._network().vpc)
            else:
                peers = [group_id] * (len(order.slots) > 1)
            return access.permissions(sources, peers)

        def complete() -> Json:
            return body | {"VpcId": self._network().vpc}

        return Ec2Request(
            resource, "ec2", "CreateSecurityGroup", body, complete=complete, rules=rules
        )

    def _instance(self, slot: Slot) -> Request:
        order, shape = self._order, self._shapes[slot.name]
        delay = int(order.run.vm_groups[slot.group].provision_delay_seconds)
        resource = self._resource("instance", slot.name, self._expires + delay, delay)
        known = {"KeyName": self._name, **instance_body.known_part(order, slot, shape, resource)}
        placement = {"GroupName": self._name} if self._is_clustered else {}
        if self._zone != self._region.name:
            placement["AvailabilityZone"] = self._zone
        known |= {"Placement": placement} if placement else {}

        @cache
        def complete() -> Json:
            subnet, image = self._network().subnet, lookups.image(self._region, shape)
            group = resources.id_of(self._group) if self._group else None
            return instance_body.looked_up_part(shape, image, subnet, group) | known

        subnet = f"(a subnet in {self._zone})"
        group = f"(the id of {self._name})" if self._group else None
        shown = instance_body.looked_up_part(shape, Image(shape.image), subnet, group) | known
        return Ec2Request(
            *(resource, "ec2", "RunInstances", shown, slot.name),
            protection="A timer on each instance",
            complete=complete,
        )

    def _tagged(self, resource: Resource) -> Json:
        return {"TagSpecifications": tags.specifications(self._order, resource, [resource.kind])}

    def _support(self, kind: str) -> Resource:
        return self._resource(kind, self._name, self._expires + _SUPPORTS_OUTLAST_SECONDS)

    def _resource(self, kind: str, name: str, expires: int, delay: int = 0) -> Resource:
        return Resource(
            *("AWS", kind, name, self._account, self._region.name, self._order.run_id, expires),
            is_machine=kind == "instance",
            request_id=f"{int(time.time()) + delay}-{uuid.uuid4()}",
            endpoint=self._region.endpoint,
        )
