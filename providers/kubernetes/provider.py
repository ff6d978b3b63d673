"""One Indexed Job holds all the pods of a run, and each pod is one of its machines."""

import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from accelbench import errors
from accelbench.config.abilities import Abilities
from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.providers import claims
from accelbench.providers.base import (
    Allocator,
    Listing,
    Machine,
    Order,
    Progress,
    Request,
    Resource,
    Slot,
)
from accelbench.providers.kubernetes import hardware, job, pod
from accelbench.providers.kubernetes.cluster import Cluster, Json, Refused
from accelbench.providers.kubernetes.hardware import Hardware
from accelbench.providers.kubernetes.options import KUBERNETES, Options
from accelbench.remote.transport import Timeouts, Transport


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

    def __init__(self) -> None:
        self._running: dict[str, list[Json]] = {}

    def with_hardware(self, run: RunSpec, spec: MachineSpec) -> MachineSpec:
        return hardware.filled(run, spec)

    def check(self, runs: Sequence[RunSpec]) -> None:
        for run in runs:
            if run.machines and run.machines[0].cloud == KUBERNETES:
                Cluster.of(run.flags).configuration()

    def requests(self, order: Order) -> list[Request]:
        options, expires = (
            build(Options, order.run.flags),
            int(time.time()) + job.life_seconds(order),
        )
        namespace, account, endpoint = options.namespace, "CLUSTER", None
        if not order.is_dry_run:
            cluster = Cluster.of(order.run.flags)
            namespace, (account, endpoint) = cluster.namespace, cluster.keep()
        body = job.body(order, namespace, expires)
        resource = Resource(
            *(KUBERNETES, "Job", body["metadata"]["name"], account, namespace or "NAMESPACE"),
            *(order.run_id, expires),
            request_id=str(uuid.uuid4()),
            endpoint=endpoint,
        )
        first, *others = (slot.name for slot in order.slots)
        wait = job.wait_seconds(options)
        return [
            Request(
                resource, "kubernetes", "jobs.create", body, first, wait, KUBERNETES, (*others,)
            )
        ]

    def create(self, request: Request) -> str:
        cluster = _cluster(request.resource)
        if service := job.service(_ensure(cluster, "jobs", request.body)):
            _ensure(cluster, "services", service)
        return ""

    def progress(self, request: Request, token: str) -> Progress:
        pods = _pods(request.resource)
        running = [each for each in pods if each["status"].get("phase") == "Running"]
        if len(running) < request.body["spec"]["completions"]:
            return Progress(is_billed=False)
        self._running[request.resource.run_id] = running
        return Progress(is_billed=True, is_ready=True)

    def describe(self, order: Order, slot: Slot) -> list[Machine]:
        pods, asked = self._running[order.run_id], Hardware.of(order.run)
        names = {order.slots.index(slot): slot.name}
        if asked.tpu and asked.pods > 1:
            names = {n: f"{slot.name}-w{n}" for n in range(asked.pods)}
        return [
            Machine(
                name,
                pods[n]["status"]["podIP"],
                pods[n]["status"]["podIP"],
                "root",
                image=pods[n]["spec"]["containers"][0]["image"],
                accelerators=asked.accelerators(),
                instance_id=pods[n]["metadata"]["name"],
                account=Cluster.of(order.run.flags).keep(),
            )
            for n, name in names.items()
        ]

    def transport(self, order: Order, machine: Machine) -> Transport:
        from accelbench.providers.kubernetes.exec_route import PodRoute  # type: ignore[import-not-found,unused-ignore]

        assert machine.account is not None
        route = PodRoute(
            Cluster.restore(*machine.account), machine.instance_id or "", pod.CONTAINER
        )
        return Transport(route, pod.folder(order.run_id, machine.name), Timeouts.of(order.run.ssh))

    def why_gone(self, resource: Resource) -> errors.Error | None:
        pods = _pods(resource)
        if pods and all(each["status"].get("phase") == "Running" for each in pods):
            return None
        return errors.VirtualMachine.MachineLostError(f"A pod of {resource} has ended.")

    def delete(self, resource: Resource) -> bool:
        cluster = _cluster(resource)
        if found := cluster.get("jobs", resource.name):
            cluster.delete("jobs", found)
        return not found

    def accounts(self, flags: Mapping[str, Any]) -> list[tuple[str, str | None]]:
        return [Cluster.of(flags).keep()]

    def find_ours(self, account: str, endpoint: str | None) -> Listing:
        cluster, found = Cluster.restore(account, endpoint), []
        for each in cluster.items("jobs", labelSelector=claims.EXPIRES):
            if claim := claims.claim_in(each["metadata"]["labels"]):
                place = (KUBERNETES, "Job", each["metadata"]["name"], account, cluster.namespace)
                found.append(Resource(*place, *claim, endpoint=endpoint))
        return Listing(found)


def _cluster(resource: Resource) -> Cluster:
    return Cluster.restore(resource.account, resource.endpoint)


def _pods(resource: Resource) -> list[Json]:
    pods = _cluster(resource).items("pods", labelSelector=f"{claims.RUN_ID}={resource.run_id}")
    return sorted(pods, key=lambda each: int(each["metadata"]["annotations"][job.INDEX]))


def _ensure(cluster: Cluster, kind: str, body: Mapping[str, Any]) -> Json:
    try:
        return cluster.create(kind, body)
    except Refused as refusal:
        if refusal.status == 409 and (found := cluster.get(kind, body["metadata"]["name"])):
            return found
        raise
