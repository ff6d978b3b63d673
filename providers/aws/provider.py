"""AWS behind the provider interface."""

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelbench import errors
from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, OrderedGpus, RunSpec
from accelbench.parallel import in_parallel
from accelbench.providers import base, refusals, way_in
from accelbench.providers.aws import (
    access,
    connection,
    doctor,
    failures,
    hardware,
    lookups,
    quotas,
    readback,
    resources,
    tags,
    validation,
)
from accelbench.providers.aws.bodies import Bodies, Ec2Request
from accelbench.providers.aws.connection import Region
from accelbench.providers.aws.options import Options
from accelbench.providers.aws.shape import shape_of
from accelbench.providers.base import Listing, Machine, Order, Progress, Request, Resource, Slot
from accelbench.remote.transport import Transport


class AwsProvider(base.Cloud):
    account_flags = ("aws_api_endpoint",)

    def validate(self, run: RunSpec) -> None:
        validation.validate(run, _specs(run))

    def check(self, runs: Sequence[RunSpec]) -> None:
        for run in runs:
            for spec in _specs(run):
                [(_, endpoint)] = self.accounts(run.flags)
                for zone in validation.zones_of(run, [spec]):
                    connection.require_region(self.region_of(zone), endpoint)
                if not run.placement.skip_firewall_rules:
                    access.source_ranges(run, spec)
        importlib.import_module("accelbench.remote.ssh")  # Now, and not while a machine is billed.

    def diagnose(self, run: RunSpec) -> Iterator[base.Finding]:
        return doctor.examine(run, _specs(run))

    def default_zone(self, run: RunSpec, spec: MachineSpec) -> str:
        return validation.DEFAULT_ZONE

    def region_of(self, zone: str) -> str:
        return hardware.region_of(zone)

    def has_zone(self, run: RunSpec, spec: MachineSpec, zone: str) -> bool:
        region = Region(self.region_of(zone), build(Options, run.flags).api_endpoint)
        return zone in (region.name, *lookups.zones(region))

    def gpus_of(self, run: RunSpec, spec: MachineSpec) -> OrderedGpus | None:
        name = shape_of(run, spec).instance_type
        if known := hardware.GPU_TYPES.get(name):
            return OrderedGpus(known.model, known.gpus, share=known.share)
        if other := hardware.other_accelerator(name):
            return OrderedGpus("", 0, other=other)
        return OrderedGpus("", 0) if hardware.is_cpu_only(name) else None

    def vcpus_of(self, run: RunSpec, spec: MachineSpec) -> int | None:
        return hardware.vcpus(shape_of(run, spec).instance_type)

    def quotas(self, run: RunSpec, spec: MachineSpec, zone: str) -> list[base.Quota]:
        return quotas.of_shape(shape_of(run, spec), self.region_of(zone))

    def price_line(self, section: str, name: str) -> str | None:
        is_known = {
            "hourly": name in hardware.GPU_TYPES or hardware.is_cpu_only(name),
            "monthly": name in hardware.VOLUME_TYPES,
            "region": hardware.REGION.fullmatch(name),
        }
        return name if is_known.get(section) else None

    def charges(self, run: RunSpec, spec: MachineSpec) -> list[base.Charge]:
        return shape_of(run, spec).charges()

    def room_for_data(self, run: RunSpec, spec: MachineSpec) -> base.Room:
        return shape_of(run, spec).room()

    def egress_item(self, stored_in: Sequence[str] | None, region: str) -> str | None:
        if region in (stored_in or ()):
            return None
        places = (*(stored_in or [""]), region)
        is_near = all(hardware.ZONE.fullmatch(p) and p[:3] in ("us-", "ca-", "eu-") for p in places)
        return "nearby" if is_near else "far"

    def requests(self, order: Order) -> list[Request]:
        account = "(your account)" if order.is_dry_run else self.accounts(order.run.flags)[0][0]
        requests = Bodies(order, account).requests()
        for request in requests:
            resources.note_unsent(request.resource)
        return requests

    def create(self, request: Request) -> str:
        assert isinstance(request, Ec2Request)
        with refusals.noted(request.resource):
            resources.create(request.resource, request.complete)
        return request.resource.request_id

    def progress(self, request: Request, token: str) -> Progress:
        assert isinstance(request, Ec2Request)
        if not (found := resources.get(request.resource)):
            return Progress(is_billed=False)
        state = resources.state_of(found)
        if request.rules:
            rules = {"GroupId": found["GroupId"], "IpPermissions": request.rules(found["GroupId"])}
            with contextlib.suppress(failures.Duplicate):
                Region.of(request.resource).write("authorize_security_group_ingress", **rules)
        if request.slot and state not in ("pending", "running"):
            raise failures.of_launch(found)
        return Progress(is_billed=state == "running", is_ready=state != "pending")

    def describe(self, order: Order, slot: Slot) -> list[Machine] | None:
        [(account, endpoint)] = self.accounts(order.run.flags)
        region = self.region_of(order.zone or "")
        wanted = Resource(
            "AWS", "instance", slot.name, account, region, order.run_id, 0, endpoint=endpoint
        )
        tries = resources.all_named(wanted)
        if not tries:
            return None
        instance = max(tries, key=lambda i: (resources.state_of(i) == "running", i["ClientToken"]))
        if resources.state_of(instance) not in ("pending", "running"):
            raise failures.of_launch(instance)
        machine = readback.machine(
            instance,
            shape_of(order.run, slot.spec),
            lookups.gpus(Region(region, endpoint), instance["InstanceType"]),
            slot.name,
            build(Options, order.run.flags).user_name,
            is_internal=way_in.is_internal(order.run, slot.spec),
        )
        if machine is None:
            return None
        key_type, key = tags.of(instance)[tags.HOST_KEY].split()
        way_in.trust(order, machine.name, machine.ip_address, {key_type: key})
        return [machine]

    def transport(self, order: Order, machine: Machine) -> Transport:
        return way_in.transport(order, machine)

    def release(self, order: Order) -> None:
        way_in.key_file(order).unlink(missing_ok=True)

    def why_gone(self, resource: Resource) -> errors.Error | None:
        found = resources.get(resource) or {}
        is_running = resources.state_of(found) in ("pending", "running")
        if is_running or (not found and resources.may_yet_appear(resource)):
            return None
        return failures.of_loss(found, str(resource))

    def delete(self, resource: Resource) -> bool:
        return refusals.was_refused(resource) or resources.delete(resource)

    def accounts(self, flags: Mapping[str, Any]) -> list[tuple[str, str | None]]:
        endpoint = build(Options, flags).api_endpoint
        return [(connection.caller(endpoint)["Account"], endpoint)]

    def find_ours(self, account: str, endpoint: str | None) -> Listing:
        connection.require_account(account, endpoint)

        def look(name: str) -> Listing:
            listing = Listing()
            for kind in resources.KINDS:
                try:
                    listing.resources += resources.find_ours(Region(name, endpoint), kind, account)
                except errors.Error as error:
                    if "service control policy" in str(error) and kind == "instance":
                        break  # The organisation bars the region, so nothing was made there.
                    listing.gaps.append(f"each {kind} in {name}: {error}")
                    if isinstance(error, errors.Resource.Busy):
                        break
            return listing

        parts = in_parallel(look, connection.regions(endpoint), limit=8)
        return Listing([r for p in parts for r in p.resources], [g for p in parts for g in p.gaps])


def _specs(run: RunSpec) -> list[MachineSpec]:
    return [spec for spec in run.machines if spec.cloud == "AWS"]
