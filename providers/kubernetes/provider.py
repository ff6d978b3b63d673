"""One Indexed Job holds all the pods of a run, and each pod is one of its machines."""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from accelbench import errors
from accelbench.config.abilities import Abilities
from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.findings import Finding
from accelbench.providers import claims, refusals
from accelbench.providers.base import (
    Allocator,
    Listing,
    Machine,
    Order,
    Progress,
    Request,
    Resource,
    Share,
    Slot,
)
from accelbench.providers.kubernetes import endings, hardware, job, nodes, pod, pod_patch, rehearsal
from accelbench.providers.kubernetes.cluster import Cluster, Forbidden, Json, Refused
from accelbench.providers.kubernetes.exec_route import PodRoute
from accelbench.providers.kubernetes.hardware import Hardware
from accelbench.providers.kubernetes.options import KUBERNETES, Options
from accelbench.providers.kubernetes.snapshot import Snapshot, machine_status
from accelbench.providers.kubernetes.startup import Started, Startup
from accelbench.remote.transport import Timeouts, Transport
from accelbench.runtimes import pod_image

_log = logging.getLogger(__name__)
_warn_once = cache(_log.warning)
_API = "kubernetes"
_FOR_RENTING = (
    *("gce_preemptible_vms", "gce_provisioning_model", "gce_reservation_id"),
    *("aws_spot_instances", "aws_efa"),
)
_STOPPING_SECONDS = 60
"""A pod that still runs this long after its deletion is on a node that does not answer."""


class KubernetesProvider(Allocator):
    abilities = Abilities(
        may_use_root=False,
        assigns_gpus=True,
        selects_nodes=True,
        shares_folders=True,
        container_engine="pod",
        has_sshd=False,
    )
    account_flags = ("kubeconfig", "context", "k8s_namespace")
    longest_pause = 0.3

    def __init__(self) -> None:
        self._startups: dict[str, Startup] = {}
        self._deleted_at: dict[Resource, float] = {}

    def with_hardware(self, run: RunSpec, spec: MachineSpec) -> MachineSpec:
        return hardware.filled(run, spec)

    def validate(self, run: RunSpec) -> None:
        kinds = {(m.cloud, replace(m.vm_spec, install_packages=True), m.tpu) for m in run.machines}
        turns = {group.provision_order for group in run.vm_groups.values() if group.machines}
        if len(kinds) > 1 or len(turns) > 1 or len(run.tpu_groups) > 1:
            raise errors.Config.InvalidValue(
                "One Job holds all the machines of a run, so they must be one TPU slice, or all "
                "be pods with the same GPUs, machine type, image and provision_order."
            )
        pod.validate(run)
        job.body(rehearsal.placeholder_order(run), None, 0)
        for warning in _surprises(run):
            _warn_once(warning)

    def check(self, runs: Sequence[RunSpec]) -> None:
        ours = (run for run in runs if run.machines and run.machines[0].cloud == KUBERNETES)
        for run in {repr((build(Options, r.flags), r.machines)): r for r in ours}.values():
            rehearsal.check(run)

    def diagnose(self, run: RunSpec) -> Iterator[Finding]:
        return rehearsal.diagnose(run)

    def requests(self, order: Order) -> list[Request]:
        options = build(Options, order.run.flags)
        namespace, account, endpoint, seen = options.namespace, "CLUSTER", None, []
        if not order.is_dry_run:
            cluster = Cluster.of(order.run.flags)
            namespace, (account, endpoint) = cluster.namespace, cluster.keep()
            with contextlib.suppress(errors.Resource.Busy):  # Our tables will do.
                seen = nodes.readable(cluster) if Hardware.of(order.run).gpu_type else []
            self._startups[order.run_id] = Startup(order)
        expires = int(time.time()) + job.life_seconds(order)
        body = job.body(order, namespace, expires, seen)
        place = (body["metadata"]["name"], account, namespace or "NAMESPACE")
        resource = Resource(
            *(KUBERNETES, "Job", *place, order.run_id, expires),
            request_id=str(uuid.uuid4()),
            endpoint=endpoint,
        )
        first, *others = (slot.name for slot in order.slots)
        wait = job.wait_seconds(options)
        found = [Request(resource, _API, "jobs.create", body, first, wait, KUBERNETES, (*others,))]
        # In a real run `create` sends it, once there is a Job to own it.
        if order.is_dry_run and (service := job.service(body)):
            owned = replace(resource, kind="Service", is_machine=False)
            found.append(Request(owned, _API, "services.create", service))
        return found

    def create(self, request: Request) -> str:
        cluster = _cluster(request.resource)
        with refusals.noted(request.resource):
            made = _ensure(cluster, "jobs", request.body)
        if service := job.service(made):
            _ensure(cluster, "services", service)
        return str(made["metadata"]["uid"])

    def progress(self, request: Request, token: str) -> Progress:
        return self._startups[request.resource.run_id].step(request)

    def describe(self, order: Order, slot: Slot) -> list[Machine]:
        started, asked = self._started(order), Hardware.of(order.run)
        names = {order.slots.index(slot): slot.name}
        if asked.tpu and asked.pods > 1:
            names = {n: f"{slot.name}-w{n}" for n in range(asked.pods)}
        shared = _labels(started, asked, build(Options, order.run.flags))
        if "," in shared.get("zone", "") and slot == order.slots[0]:
            _log.warning(
                "The pods are in several zones (%s), which slows all that passes between them. "
                "To keep them in one, give --zone.",
                shared["zone"],
            )
        return [
            Machine(
                name,
                ip_address=each["status"]["podIP"],
                internal_ip=each["status"]["podIP"],
                user_name="root",
                zone=shared.get("zone"),
                machine_type=shared.get("machine_type"),
                image=slot.spec.vm_spec.image,
                accelerators=asked.accelerators(),
                labels=shared | pod.labels(each),
                instance_id=each["metadata"]["name"],
                account=started.cluster.keep(),
                node=each["spec"]["nodeName"],
            )
            for name, each in ((name, started.pods[n]) for n, name in names.items())
        ]

    def shares(self, order: Order) -> list[Share] | None:
        asked, options = Hardware.of(order.run), build(Options, order.run.flags)
        found = [nodes.share_of(node, asked, options) for node in self._started(order).nodes]
        return None if None in found else list(filter(None, found))

    def transport(self, order: Order, machine: Machine) -> Transport:
        assert machine.account
        assert machine.instance_id
        route = PodRoute(Cluster.restore(*machine.account), machine.instance_id, pod.CONTAINER)
        return Transport(route, pod.folder(order.run_id, machine.name), Timeouts.of(order.run.ssh))

    def why_gone(self, resource: Resource) -> errors.Error | None:
        return endings.why_ended(Snapshot.of(resource), has_started=True)

    def delete(self, resource: Resource) -> bool:
        """The cluster keeps the Job until its pods are gone."""
        if refusals.was_refused(resource):
            return True
        is_gone = _delete("jobs", resource)
        with contextlib.suppress(Forbidden):  # Then the run cannot have made one.
            is_gone &= _delete("services", resource)
        if is_gone:
            return True
        since = self._deleted_at.setdefault(resource, time.monotonic())
        if time.monotonic() - since > _STOPPING_SECONDS:
            _raise_if_stuck(Snapshot.of(resource))
        return False

    def accounts(self, flags: Mapping[str, Any]) -> list[tuple[str, str | None]]:
        return [Cluster.of(flags).keep()]

    def find_ours(self, account: str, endpoint: str | None) -> Listing:
        cluster, found = Cluster.restore(account, endpoint), []
        try:
            jobs = cluster.items("jobs", labelSelector=claims.EXPIRES)
        except errors.Resource.Busy as error:
            return Listing(gaps=[str(error)])
        for each in jobs:
            if claim := claims.claim_in(each["metadata"]["labels"]):
                place = (each["metadata"]["name"], account, cluster.namespace)
                found.append(Resource(KUBERNETES, "Job", *place, *claim, endpoint=endpoint))
        return Listing(found)

    def _started(self, order: Order) -> Started:
        started = self._startups[order.run_id].started
        assert started is not None
        return started


def _cluster(resource: Resource) -> Cluster:
    return Cluster.restore(resource.account, resource.endpoint)


def _surprises(run: RunSpec) -> Iterator[str]:
    if unused := [f"--{name}" for name in _FOR_RENTING if run.flags.get(name)]:
        yield (
            f"On Kubernetes these have no effect: {', '.join(unused)}. Choose nodes with "
            "--k8s_node_selector, and devices with --k8s_resources."
        )
    options, asked = build(Options, run.flags), Hardware.of(run)
    if asked.pods == 1 or not asked.gpu_count or options.pod_patch:
        return
    if not options.resources and run.placement.fast_network:
        yield (
            "The pods ask for no RDMA or EFA device, so GPUs of different pods talk over plain "
            "TCP. Give --k8s_resources, or --nofast_network if that is meant."
        )
    elif options.resources and run.machines[0].vm_spec.image == pod_image.default():
        yield (
            f"{pod_image.default()} has no RDMA or EFA libraries, so NCCL will use plain TCP "
            "whatever --k8s_resources gives it. Give an --image that has them."
        )


def _ensure(cluster: Cluster, kind: str, body: Mapping[str, Any]) -> Json:
    """The name is this attempt's own, so one that exists means that only an answer was lost."""
    try:
        return cluster.create(kind, body)
    except Refused as refusal:
        # A quota is checked before the name, and may be full with that very object.
        if refusal.status in (403, 409) and (found := cluster.get(kind, body["metadata"]["name"])):
            return found
        if refusal.status == 409:
            raise errors.Resource.Busy(refusal.cause) from None
        is_quota = "exceeded quota" in refusal.cause
        error = errors.Benchmarks.QuotaFailure if is_quota else errors.Resource.CreationError
        raise error(f"The cluster refuses the {body['kind']}: {refusal}.") from None


def _delete(kind: str, resource: Resource) -> bool:
    """Returns whether it was gone already."""
    cluster = _cluster(resource)
    found = cluster.get(kind, resource.name)
    if not found or found["metadata"].get("labels", {}).get(claims.RUN_ID) != resource.run_id:
        return True
    if "deletionTimestamp" not in found["metadata"]:
        cluster.delete(kind, found)
    return False


def _labels(started: Started, asked: Hardware, options: Options) -> dict[str, Any]:
    """Those that all the machines of a run have."""
    names = [each["spec"]["nodeName"] for each in started.pods]
    found = {
        "k8s_context": started.cluster.context,
        "k8s_namespace": started.cluster.namespace,
        "k8s_nodes": ",".join(names),
        "k8s_pods_share_nodes": len(set(names)) < len(names),
        "k8s_queue": options.queue,
        "k8s_runtime_class": options.runtime_class,
        "k8s_cpus": options.cpus,
        "k8s_memory": options.memory,
        "k8s_resources": ",".join(sorted(options.resources)),
        "k8s_node_selector": ",".join(sorted(options.node_selector)),
        "k8s_volume_claims": ",".join(sorted(options.volume_claims)),
        "k8s_cache_claim": options.cache_claim,
        "k8s_scratch_class": options.scratch_class,
        "k8s_pod_patch": options.pod_patch and pod_patch.digest(options.pod_patch),
        "gpu_type": asked.gpu_type and asked.gpu_type.lower(),
        "gpu_count": asked.gpu_count,
        "tpu_type": asked.tpu and asked.tpu.accelerator_type,
        "tpu_topology": asked.tpu and asked.tpu.topology,
    }
    given = {key: value for key, value in found.items() if value}
    return given | nodes.sample_labels(started.nodes, asked, options)


def _raise_if_stuck(seen: Snapshot) -> None:
    """Forcing it out would only hide it, and hand its GPUs to the next pod while it has them."""
    for each in seen.pods:
        if "running" in machine_status(each).get("state", {}):
            raise errors.Resource.CleanupError(
                f"the node {each['spec']['nodeName']} has not stopped the pod "
                f"{each['metadata']['name']}. The cluster removes it once that node answers or "
                "is deleted."
            )
