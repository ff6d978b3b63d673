"""The Job that holds a run's pods, and the Service that names them.

Three clocks end a run whose controller has died. The Job's deadline starts out as the longest wait
plus the run's time, and is moved to the run's own once all pods run. Each pod's main process ends
by itself too, which needs no control plane. And as no deadline runs while a queue holds the Job,
that process also ends at the run's expiry, however late it was started.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from accelbench.config.options import build
from accelbench.providers import claims
from accelbench.providers.base import Order
from accelbench.providers.kubernetes import placement, pod, pod_patch
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.hardware import Hardware
from accelbench.providers.kubernetes.options import Options

QUEUE = "kueue.x-k8s.io/queue-name"
INDEX = "batch.kubernetes.io/job-completion-index"
STARTED_PODS = "accelbench-pods"
"""An annotation of the Job, by which any process can tell that a pod has gone or is another."""
SLACK_SECONDS = 10
"""Between a pod's start and our seeing it."""
_NOT_FOR_SCALING_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def wait_seconds(options: Options) -> int:
    return math.ceil(options.wait_minutes * 60)


def life_seconds(order: Order) -> int:
    return wait_seconds(build(Options, order.run.flags)) + order.seconds + SLACK_SECONDS


def body(order: Order, namespace: str | None, expires: int, nodes: Sequence[Json] = ()) -> Json:
    options, hardware = build(Options, order.run.flags), Hardware.of(order.run)
    name = claims.run_tag(order)
    labels = {key: _legal(value) for key, value in claims.labels(order, expires).items()}
    labels["app.kubernetes.io/managed-by"] = "accelbench"
    template = {
        "metadata": {"labels": labels, "annotations": dict(_NOT_FOR_SCALING_DOWN)},
        "spec": _pod(order, options, hardware, expires, nodes),
    }
    if options.pod_patch:
        template = pod_patch.applied(template, options.pod_patch)
    spec = {
        "completionMode": "Indexed",
        "completions": hardware.pods,
        "parallelism": hardware.pods,
        "backoffLimit": 0,
        # It changes only the Job's last words, which outlast an evicted pod.
        "podFailurePolicy": {
            "rules": [
                {
                    "action": "FailJob",
                    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
                }
            ]
        },
        "activeDeadlineSeconds": life_seconds(order),
        "ttlSecondsAfterFinished": options.ttl_seconds,
        "template": template,
    }
    if options.queue:
        labels, spec["suspend"] = labels | {QUEUE: options.queue}, True
    metadata = _given({"name": name, "namespace": namespace, "labels": labels})
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def service(job: Mapping[str, Any]) -> Json | None:
    """The Job owns it, so it can be made only once the Job has a uid."""
    if job["spec"]["completions"] == 1:
        return None
    name, labels = job["metadata"]["name"], job["metadata"]["labels"]
    uid = job["metadata"].get("uid", "JOB_UID")
    metadata = {
        "name": name,
        "namespace": job["metadata"].get("namespace"),
        "labels": {key: value for key, value in labels.items() if key != QUEUE},
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}],
    }
    selector = {claims.RUN_ID: labels[claims.RUN_ID]}
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
    return {"apiVersion": "v1", "kind": "Service", "metadata": _given(metadata), "spec": spec}


def first_pod(job: Mapping[str, Any]) -> Json:
    """For a dry run. Pod Security and quotas judge pods, and let any Job pass."""
    template = job["spec"]["template"]
    metadata = template["metadata"] | {"name": f"{job['metadata']['name']}-0"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _pod(
    order: Order, options: Options, hardware: Hardware, expires: int, nodes: Sequence[Json]
) -> Json:
    # One of several may start long before the last.
    seconds = life_seconds(order) if hardware.pods > 1 else order.seconds + SLACK_SECONDS
    spec, name = pod.spec(order.run, seconds, expires), claims.run_tag(order)
    container = spec["containers"][0]
    limits = _given({**hardware.devices(options), "memory": options.memory})
    for kind, amounts in ("limits", limits), ("requests", _given(limits | {"cpu": options.cpus})):
        if amounts:
            container.setdefault("resources", {}).setdefault(kind, {}).update(amounts)
    if hardware.tpu and hardware.pods > 1:
        container.setdefault("env", []).extend(_slice_variables(name, hardware.pods))
    own = {claims.RUN_ID: _legal(order.run_id)}
    optional = {
        **placement.fields(hardware, options, own, order.avoided_nodes, nodes),
        "subdomain": name if hardware.pods > 1 else None,
        "serviceAccountName": options.service_account,
        "imagePullSecrets": [{"name": secret} for secret in options.image_pull_secrets],
        "runtimeClassName": options.runtime_class,
        "priorityClassName": options.priority_class,
    }
    always = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 5,
    }
    return always | spec | _given(optional)


def _slice_variables(name: str, hosts: int) -> list[Json]:
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}
    names = ",".join(f"{name}-{n}.{name}" for n in range(hosts))
    return [
        {"name": "TPU_WORKER_ID", "valueFrom": index},
        {"name": "TPU_WORKER_HOSTNAMES", "value": names},
    ]


def _legal(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)[:63].strip("_.-")


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value}
