"""Asks the API server whether a run could work, and makes nothing. For preflight and `doctor`."""

import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.config.options import build
from accelbench.config.specs import RunSpec
from accelbench.config.spelling import counted
from accelbench.findings import Finding
from accelbench.parallel import in_parallel
from accelbench.providers.base import Order, Slot
from accelbench.providers.kubernetes import (
    exec_socket,
    gpu_labels,
    job,
    nodes,
    obstacles,
    placement,
)
from accelbench.providers.kubernetes.cluster import ROLE_ADVICE, Cluster, Forbidden, Json, Refused
from accelbench.providers.kubernetes.hardware import ZONE, Hardware
from accelbench.providers.kubernetes.obstacles import Obstacle
from accelbench.providers.kubernetes.options import Options
from accelbench.providers.kubernetes.snapshot import kueue_api

_Invalid = errors.Config.InvalidValue
_TRIES = 4
_KINDS_SHOWN = 6


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    without: str = ""
    """What is lost without it, if a run can do without."""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


_FOR_ANY_RUN = (
    *(Right(verb, "jobs", "batch") for verb in ("create", "get", "delete")),
    *(Right(verb, "pods/exec") for verb in ("get", "create")),
    Right("list", "pods"),
)
_FOR_SEVERAL_PODS = tuple(Right(verb, "services") for verb in ("create", "get", "delete"))
_OPTIONAL = (
    Right("patch", "jobs", "batch", "the deadline includes --k8s_wait_minutes"),
    Right("list", "jobs", "batch", "`pkb sweep` finds only what this machine's journal names"),
    Right("list", "events", "", "a pod that does not start gives fewer reasons"),
)


def check(run: RunSpec) -> None:
    """A full quota is left to the run, whose failure says so and can be retried."""
    cluster = _reachable(run)
    for attempt in range(_TRIES):
        try:
            body = _rehearse_job(cluster, run)
            _require_rights(cluster, run)
            if (obstacle := _rehearse_pod(cluster, run, body)) and obstacle.error is _Invalid:
                raise _Invalid(obstacle.text, remedy=obstacle.remedy)
        except errors.Resource.Busy:
            if attempt == _TRIES - 1:
                raise
            time.sleep(2**attempt / 2)
        else:
            return


def diagnose(run: RunSpec) -> Iterator[Finding]:
    subject = "cluster"
    try:
        cluster = _reachable(run)
        version = cluster.call("GET", "/version").get("gitVersion")
        yield Finding(
            subject, True, f"{version} at {cluster.server}, namespace {cluster.namespace}"
        )
        subject = "rights"
        yield from _rights(cluster, run)
        subject = "job"
        body = _rehearse_job(cluster, run)
        yield Finding(subject, True, "the API server would accept it (a server-side dry run)")
        subject = "pod"
        yield _pod(cluster, run, body)
        subject = "nodes"
        yield _nodes(cluster, run)
    except errors.Error as error:
        yield Finding.of_error(subject, error)


def placeholder_order(run: RunSpec) -> Order:
    slots = tuple(Slot("-", "-", machine) for machine in run.machines)
    return Order(slots, run, f"check-{uuid.uuid4()}", Path(), 60, is_dry_run=True)


def _reachable(run: RunSpec) -> Cluster:
    cluster = Cluster.of(run.flags)
    exec_socket.proxy_for(cluster.server, cluster.configuration())
    return cluster


def _lacking(cluster: Cluster, rights: tuple[Right, ...]) -> list[Right]:
    def is_allowed(right: Right) -> bool:
        resource, _, part = right.resource.partition("/")
        asked = {"namespace": cluster.namespace, "verb": right.verb, "group": right.group}
        asked |= {"resource": resource, "subresource": part}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked},
        }
        return bool(cluster.create("selfsubjectaccessreviews", review)["status"]["allowed"])

    answers = in_parallel(is_allowed, rights)
    return [right for right, answer in zip(rights, answers, strict=True) if not answer]


def _require_rights(cluster: Cluster, run: RunSpec) -> None:
    """Before there is a Job that we could neither enter nor delete."""
    needed = _FOR_ANY_RUN + (_FOR_SEVERAL_PODS if Hardware.of(run).pods > 1 else ())
    if lacking := _lacking(cluster, needed):
        raise errors.Resource.AccessDenied(
            f"In {cluster} you may not: {', '.join(map(str, lacking))}.", remedy=ROLE_ADVICE
        )


def _rights(cluster: Cluster, run: RunSpec) -> Iterator[Finding]:
    try:
        _require_rights(cluster, run)
        yield Finding("rights", True, "all that a run needs")
    except errors.Resource.AccessDenied as error:
        yield Finding.of_error("rights", error)
    for right in _lacking(cluster, _OPTIONAL):
        yield Finding("rights", None, f"you may not {right}, so {right.without}", ROLE_ADVICE)


def _rehearse_job(cluster: Cluster, run: RunSpec) -> Json:
    body = job.body(placeholder_order(run), cluster.namespace, int(time.time()))
    try:
        cluster.create("jobs", body, is_dry_run=True)
    except Refused as refusal:
        if refusal.status == 404:
            raise _Invalid(
                f"{cluster.server} has no namespace {cluster.namespace}.",
                remedy="Name another with --k8s_namespace.",
            ) from None
        if "exceeded quota" not in refusal.cause and "dry run" not in refusal.cause:
            said = refusal.cause.rpartition("strict decoding error: ")[2]
            advice = obstacles.advice_for(said)
            raise _Invalid(f"The cluster refuses the Job: {said}.", remedy=advice) from None
    with contextlib.suppress(errors.Resource.AccessDenied, Refused):  # A gateway may not say.
        if build(Options, run.flags).queue and not kueue_api(cluster):
            raise _Invalid(
                f"--k8s_queue: {cluster.server} has no Kueue, so nothing would start the Job."
            )
    return body


def _rehearse_pod(cluster: Cluster, run: RunSpec, body: Json) -> Obstacle | None:
    try:
        cluster.create("pods", job.first_pod(body), is_dry_run=True)
    except Forbidden as error:
        return Obstacle(error.cause, Forbidden, remedy=error.remedy)
    except Refused as refusal:
        return obstacles.of_refusal(refusal.cause, build(Options, run.flags))
    return None


def _pod(cluster: Cluster, run: RunSpec, body: Json) -> Finding:
    if not (obstacle := _rehearse_pod(cluster, run, body)):
        return Finding("pod", True, "Pod Security, quotas and admission would let one pass")
    is_fine = None if obstacle.error is Forbidden else False
    return Finding("pod", is_fine, obstacle.text, obstacle.remedy)


def _nodes(cluster: Cluster, run: RunSpec) -> Finding:
    """It is no failure if none fits: a pool may have been scaled to zero."""
    if not (every := nodes.readable(cluster)):
        return Finding(
            "nodes",
            None,
            "none can be read, so samples get no instance type and no price from them",
            "Ask for configs/kubernetes/node-reader.yaml, or give --hourly_price_usd.",
        )
    asked, options = Hardware.of(run), build(Options, run.flags)
    spec = job.body(placeholder_order(run), None, 0, every)["spec"]["template"]["spec"]
    fitting = sum(placement.fits(spec, node) for node in every)
    found = f"{fitting} of {counted(len(every), 'node')} could take a pod when free"
    if fitting >= (asked.pods if options.anti_affinity else 1):
        return Finding("nodes", True, found)
    kinds = Counter(_kind(node, options) for node in every).most_common(_KINDS_SHOWN)
    offered = "; ".join(f"{count} x {kind}" for kind, count in kinds)
    return Finding("nodes", None, f"{found}, unless an autoscaler adds more. There are {offered}")


def _kind(node: Json, options: Options) -> str:
    labels, has = nodes.labels_of(node), node.get("status", {}).get("allocatable", {})
    parts = [
        labels.get(gpu_labels.INSTANCE_TYPE),
        labels.get(ZONE),
        gpu_labels.named_by(labels, options.gpu_label),
        *(value for key, value in labels.items() if "gke-tpu-" in key),
        *(f"{name}={count}" for name, count in has.items() if "/" in name and count != "0"),
        *(f"taint {taint['key']}" for taint in node.get("spec", {}).get("taints", ())),
    ]
    return f"({', '.join(filter(None, parts)) or 'no accelerator'})"
