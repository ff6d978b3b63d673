"""`pkb doctor`: what would stop a run on AWS, and how to fix each thing. It changes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.findings import Finding
from accelbench.providers import ssh_access
from accelbench.providers.aws import (
    access,
    connection,
    failures,
    hardware,
    instance_body,
    lookups,
    quotas,
    resources,
)
from accelbench.providers.aws.bodies import Bodies
from accelbench.providers.aws.connection import Region
from accelbench.providers.aws.options import Options
from accelbench.providers.aws.shape import shape_of
from accelbench.providers.aws.validation import zones_of
from accelbench.providers.base import Order, Slot


def examine(run: RunSpec, specs: Sequence[MachineSpec]) -> Iterator[Finding]:
    options = build(Options, run.flags)
    try:
        yield Finding("credentials", True, connection.caller(options.api_endpoint)["Arn"])
    except errors.Error as error:
        yield Finding.of_error("credentials", error)
        return
    for spec, count in Counter(specs).items():
        yield from _way_in(run, spec)
        for zone in zones_of(run, [spec]):
            yield from _Examination(run, spec, count, zone).findings()


def _way_in(run: RunSpec, spec: MachineSpec) -> Iterator[Finding]:
    if run.placement.skip_firewall_rules:
        yield Finding("way in", None, "is left to you", "The VPC's default group must admit SSH.")
    else:
        try:
            yield Finding("way in", True, f"SSH from {', '.join(access.source_ranges(run, spec))}")
        except errors.Error as error:
            yield Finding("way in", False, str(error))
    if not spec.vm_spec.assign_external_ip:
        yield Finding("way out", None, "no public address", "The subnet needs a NAT gateway.")


class _Examination:
    def __init__(self, run: RunSpec, spec: MachineSpec, count: int, zone: str) -> None:
        self._run = run
        self._spec = spec
        self._group = next(name for name, g in run.vm_groups.items() if spec in g.machines)
        self._count = count
        self._zone = zone
        self._options = build(Options, run.flags)
        self._region = Region(hardware.region_of(zone), self._options.api_endpoint)
        self._shape = shape_of(run, spec)

    def findings(self) -> Iterator[Finding]:
        region, name, subject = self._region, self._shape.instance_type, "offer"
        try:
            connection.require_region(region.name, region.endpoint)
            network = lookups.network(region, self._zone, [name] * self._count, self._options)
            yield Finding(subject, True, f"{name} in {self._zone}, in {network.vpc}")
            subject = "image"
            image = lookups.image(region, self._shape)
            yield Finding(subject, True, f"{image.id} in {region.name}")
        except errors.Error as error:
            hints = ", ".join(getattr(error, "hinted_zones", ()))
            yield Finding(subject, False, str(error), hints and f"These do: {hints}.")
            return
        yield self._permissions(image, network)
        try:
            yield self._quota()
        except errors.Error as error:
            yield Finding("quota", None, f"could not be checked: {error}")
        yield from self._disk_quotas()

    def _disk_quotas(self) -> Iterator[Finding]:
        region = self._region
        for kind, tib in quotas.volume_tib(self._shape).items():
            needed, code = tib * self._count, hardware.VOLUME_TYPES[kind]
            try:
                quota = self._service_quota("ebs", code)
                volumes = region.each("describe_volumes", "Volumes", {"volume-type": kind})
                free = quota["Value"] - sum(volume["Size"] for volume in volumes) / 1024
            except errors.Error as error:
                yield Finding("quota", None, f"that of {kind} could not be checked: {error}")
                continue
            detail = f"{kind} in {region.name}: needs {needed:.2f} TiB, and {free:.2f} are free"
            yield Finding("quota", needed <= free, detail, f"Ask for more of the EBS quota {code}.")

    def _service_quota(self, service: str, code: str) -> Any:
        asked = {"ServiceCode": service, "QuotaCode": code}
        return self._region.read("service-quotas", "get_service_quota", **asked)["Quota"]

    def _permissions(self, image: lookups.Image, network: lookups.Network) -> Finding:
        """Tries the run's own requests, as a policy may turn on their tags or options."""
        slot = Slot("pkb-doctor-0", self._group, self._spec)
        order = Order((slot,), self._run, "doctor-0", Path(), 60, self._zone, is_dry_run=True)
        known = {
            "ImportKeyPair": {"PublicKeyMaterial": ssh_access.new_key()[1]},
            "CreateSecurityGroup": {"VpcId": network.vpc, "Description": "Never made"},
            "RunInstances": instance_body.looked_up_part(self._shape, image, network.subnet, None),
        }
        for request in Bodies(order, "").requests():
            body = {**request.body, **known[request.method], "DryRun": True}
            if request.slot:
                del body["KeyName"]  # There is no such key.
            try:
                self._region.write(resources.KINDS[request.resource.kind].create, **body)
            except failures.WouldSucceed:
                continue
            except errors.Resource.AccessDenied as error:
                return Finding("permissions", False, str(error), "docs/aws.md has the policy.")
            except errors.Resource.CreationError as error:
                return Finding("request", False, str(error))
            except errors.Error as error:
                return Finding("permissions", None, f"could not be checked: {error}")
        return Finding("permissions", True, f"may launch instances in {self._region.name}")

    def _quota(self) -> Finding:
        region, name, is_spot = self._region, self._shape.instance_type, self._shape.is_spot
        if not (families := quotas.families_of(name)):
            return Finding("quota", None, f"is not known for {name}")
        code = families.spot_code if is_spot else families.on_demand_code
        quota = self._service_quota("ec2", code)
        alive = region.each(
            "describe_instances", "Reservations", {"instance-state-name": ["pending", "running"]}
        )
        in_use = Counter(
            instance["InstanceType"]
            for reservation in alive
            for instance in reservation["Instances"]
            if quotas.families_of(instance["InstanceType"]) == families
            and (instance.get("InstanceLifecycle") == "spot") == is_spot
        )
        types = lookups.instance_types(region, [*{name, *in_use}][:100])
        vcpus = {each["InstanceType"]: each["VCpuInfo"]["DefaultVCpus"] for each in types}
        needed = vcpus.get(name, 0) * self._count
        used = sum(vcpus.get(each, 0) * count for each, count in in_use.items())
        free = quota["Value"] - used
        return Finding(
            "quota",
            needed <= free,
            f"{quota['QuotaName']} in {region.name}: needs {needed} vCPUs, and {free:g} are free",
            f"aws service-quotas request-service-quota-increase --region={region.name} "
            f"--service-code=ec2 --quota-code={code} --desired-value={used + needed}",
        )
