"""What clusters say that the tests' own has no part for: autoscalers, Kueue and failing nodes."""

import math
import time

import pytest

from accelbench import errors
from accelbench.providers.base import Resource
from accelbench.providers.kubernetes import endings, nodes, obstacles
from accelbench.providers.kubernetes.cluster import Forbidden
from accelbench.providers.kubernetes.hardware import Hardware, tpu_slice
from accelbench.providers.kubernetes.options import Options
from accelbench.providers.kubernetes.snapshot import Snapshot
from accelbench.results.history import labels as series

NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are free."


class Records:
    """A cluster that has these events, the oldest first, and whose nodes may not be read."""

    namespace = "ml"

    def __init__(self, events, workload):
        self._events, self._workload = events, workload

    def items(self, kind, **_):
        if kind == "nodes":
            raise Forbidden("cannot list")
        return [
            {"reason": reason, "message": text, "lastTimestamp": f"2027-01-01T00:00:0{n}Z"}
            for n, (reason, text) in enumerate(self._events)
        ]

    def call(self, method, path, **_):
        kueue = {"name": "kueue.x-k8s.io", "preferredVersion": {"groupVersion": "kueue/v1"}}
        return {"groups": [kueue]} if path == "/apis" else {"items": [self._workload or {}]}


def job(conditions=(), **spec):
    metadata = {"uid": "1", "annotations": {"accelbench-pods": "p-0"}}
    return {
        "metadata": metadata,
        "spec": {"completions": 1, **spec},
        "status": {"conditions": conditions},
    }


def true(kind, reason):
    return [{"type": kind, "status": "True", "reason": reason, "message": f"{reason}."}]


def pod(state=None, name="p-0", is_deleted=False, spec=None, **status):
    container = {
        "name": "machine",
        "resources": {"limits": {"nvidia.com/gpu": "1", "memory": "1Gi"}},
    }
    statuses = [{"name": "machine", "image": "i:1", "state": state}] if state else []
    return {
        "metadata": {"name": name} | ({"deletionTimestamp": "now"} if is_deleted else {}),
        "spec": {"containers": [container], **(spec or ({"nodeName": "n"} if state else {}))},
        "status": {"containerStatuses": statuses, **status},
    }


def seen(*pods, job=job(), events=(), workload=None, expires=math.inf):  # noqa: B008
    resource = Resource("Kubernetes", "Job", "j", "", "ml", "run", expires)
    return Snapshot(Records(events, workload), resource, job, list(pods))


def unplaced(reason="Unschedulable", **details):
    verdict = {"type": "PodScheduled", "status": "False", "reason": reason, "message": NO_GPU}
    return pod(conditions=[verdict], **details)


def waiting(reason, message=""):
    return pod({"waiting": {"reason": reason, "message": message}})


def ended(reason, code, /, **details):
    return pod(
        {"terminated": {"reason": reason, "exitCode": code}}, **{"phase": "Failed"} | details
    )


def queued(message):
    held = {"type": "QuotaReserved", "status": "False", "message": message}
    return seen(job=job(suspend=True), workload={"status": {"conditions": [held]}})


UP = ("TriggeredScaleUp", "pod triggered scale-up: [{gpus 0->1 (max: 4)}]")
NOT_UP = ("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached")
CREATING = waiting("ContainerCreating")


@pytest.mark.parametrize(
    ("snapshot", "patience", "words"),
    [
        (seen(unplaced()), 50, "3 Insufficient nvidia.com/gpu."),
        (seen(unplaced(), events=[NOT_UP, UP]), math.inf, "gpus 0->1"),
        (seen(unplaced(), events=[UP, NOT_UP]), 50, "max node group size reached"),
        (seen(unplaced(), events=[("Nominated", "Pod should schedule on: a")]), math.inf, "on: a"),
        (seen(unplaced(nominatedNodeName="n")), math.inf, "Insufficient"),
        (seen(unplaced(spec={"schedulerName": "volcano"})), math.inf, "Insufficient"),
        (seen(unplaced("SchedulingGated")), math.inf, "No node takes"),
        (queued("insufficient unused quota for nvidia.com/gpu"), math.inf, "unused quota"),
        (queued("LocalQueue taem doesn't exist"), 0, "taem"),
        (seen(waiting("ErrImagePull", "dial tcp: i/o timeout")), 90, "i/o timeout"),
        (seen(waiting("InvalidImageName", "must be lowercase")), 0, "lowercase"),
        (
            seen(
                waiting("ImagePullBackOff", 'Back-off pulling image "i:1"'),
                events=[("Failed", 'Failed to pull image "i:1": 401 Unauthorized')],
            ),
            0,
            "401 Unauthorized",
        ),
        (seen(CREATING, events=[("Pulling", 'Pulling image "i:1"')]), math.inf, "Pulling"),
        (seen(CREATING, events=[("FailedMount", 'secret "s" not found')]), 0, '"s"'),
        (seen(CREATING, events=[("FailedAttachVolume", "Multi-Attach error")]), math.inf, "Multi"),
        (seen(CREATING, events=[("FailedCreatePodSandBox", "no IP is free")]), 90, "no IP"),
    ],
)
def test_it_waits_only_where_a_place_may_still_come(snapshot, patience, words):
    obstacle = obstacles.worst(snapshot, Options())
    assert obstacle.patience == patience
    assert words in obstacle.text
    assert "preemption" not in obstacle.text


def test_the_flag_or_a_queue_makes_it_wait_for_a_node():
    for options in (Options(wait_for_nodes=True), Options(queue="team")):
        assert obstacles.worst(seen(unplaced()), options).patience == math.inf


def test_each_try_of_a_kubelet_is_the_same_obstacle():
    tries = [
        waiting("ErrImagePull", "read udp 127.0.0.1:4001: refused"),
        waiting("ImagePullBackOff", "Back-off pulling image: read udp 127.0.0.1:4002: refused"),
    ]
    assert len({obstacles.worst(seen(each), Options()).kind for each in tries}) == 1


RUNNING = pod({"running": {}}, phase="Running")
SIBLING = ended("Error", 143, name="p-1", is_deleted=True)
DRAINED = true("DisruptionTarget", "EvictionByEvictionAPI")
FULL = 'Usage of EmptyDir volume "s" exceeds the limit "5Mi". '


@pytest.mark.parametrize(
    ("snapshot", "substatus", "words"),
    [
        (seen(SIBLING, ended("OOMKilled", 137)), "UNCATEGORIZED", "for memory (OOMKilled)"),
        (seen(ended("Error", 137, reason="Evicted", message=FULL)), "UNCATEGORIZED", "5Mi"),
        (seen(ended("Error", 137, reason="Evicted", message="low")), "INTERRUPTED", "evicted: low"),
        (seen(ended("Error", 143, conditions=DRAINED)), "INTERRUPTED", "p-0 on n was evicted"),
        (seen(ended("Error", 143, reason="Terminated")), "INTERRUPTED", "with its node"),
        (seen(ended("Unknown", 255)), "INTERRUPTED", "node restarts"),
        (seen(job=job(true("Failed", "PodFailurePolicy"))), "INTERRUPTED", "evicted or preempted"),
        (seen(RUNNING, job=job(suspend=True)), "INTERRUPTED", "suspended"),
        (seen(pod({"running": {}}, name="p-new")), "INTERRUPTED", "p-0 was deleted"),
        (seen(ended("Completed", 0, phase="Succeeded")), "COMMAND_TIMEOUT", "its deadline"),
        (seen(SIBLING, job=job(true("Failed", "DeadlineExceeded"))), "COMMAND_TIMEOUT", "deadline"),
        (seen(job=None, events=[("DeadlineExceeded", "")]), "COMMAND_TIMEOUT", "deadline"),
        (seen(job=None, expires=time.time()), "COMMAND_TIMEOUT", "deadline"),
        (seen(job=None), "UNCATEGORIZED", "Job j was deleted"),
        (seen(ended("StartError", 128)), "UNCATEGORIZED", "exited with 128"),
        (seen(pod(phase="Failed", reason="OutOfcpu")), "KNOWN_INTERMITTENT", "OutOfcpu"),
    ],
)
def test_an_end_is_retried_only_if_it_was_not_the_runs_own_doing(snapshot, substatus, words):
    cause = endings.why_ended(snapshot, has_started=True)
    assert isinstance(cause, errors.Error)
    assert (cause.substatus, words in str(cause)) == (substatus, True), cause


def test_an_image_with_no_python_is_told_where_to_get_one():
    last_words = {"exitCode": 127, "message": "accelbench: 11: exec: python3: not found\n"}
    failed = pod({"terminated": last_words}, phase="Failed")
    assert "--k8s_tools_image" in str(endings.why_ended(seen(failed), has_started=False))


def test_a_disruption_that_did_not_come_ends_nothing():
    marked = pod({"running": {}}, phase="Running", conditions=DRAINED)
    assert endings.why_ended(seen(marked), has_started=True) is None


def node(kind, provider="gce://p/z/n", labels=None, **capacity):
    labels = {"node.kubernetes.io/instance-type": kind, **(labels or {})}
    return {
        "metadata": {"labels": labels},
        "spec": {"providerID": provider},
        "status": {"capacity": capacity},
    }


TWO_GPUS, NO_GPUS = Hardware(1, gpu_count=2), Hardware(1)
SPOT, SLICED = {"karpenter.sh/capacity-type": "spot"}, {"nvidia.com/gpu.product": "L4-SHARED"}


@pytest.mark.parametrize(
    ("found", "asked", "cpus", "priced_as"),
    [
        (node("a3-highgpu-8g"), TWO_GPUS, None, ("GCP", "a3-highgpu-8g", "on_demand", 0.25)),
        (
            node("p5.48xlarge", "aws:///z/i", SPOT),
            TWO_GPUS,
            None,
            ("AWS", "p5.48xlarge", "spot", 0.25),
        ),
        (
            node("ct6e-standard-4t"),
            Hardware(4, tpu=tpu_slice("v6e-16", None)),
            None,
            ("GCP", "tpu-v6e", "on_demand", 4),
        ),
        (
            node("n2-standard-8", cpu="8"),
            NO_GPUS,
            "500m",
            ("GCP", "n2-standard-8", "on_demand", 1 / 16),
        ),
        (node("n2-standard-8", cpu="8"), NO_GPUS, None, None),
        (node("a3-highgpu-8g", cpu="208"), NO_GPUS, "8", None),
        (node("g2-standard-24", labels=SLICED), TWO_GPUS, None, None),
        (node("n1-standard-8", **{"nvidia.com/gpu": "2"}), TWO_GPUS, None, None),
        (node("a3-highgpu-8g", "azure:///x"), TWO_GPUS, None, None),
        ({}, TWO_GPUS, None, None),
    ],
)
def test_a_pod_pays_for_its_share_and_nothing_is_guessed(found, asked, cpus, priced_as):
    share = nodes.share_of(found, asked, Options(cpus=cpus))
    assert (share and (share.cloud, *share.charge[:3])) == priced_as


def test_mixed_nodes_do_not_pass_for_the_first_ones_kind():
    found = [node("b", labels=SLICED), node("a", labels=SLICED), node("k3s")]
    assert nodes.sample_labels(found, NO_GPUS, Options())["machine_type"] == "a,b"


@pytest.mark.parametrize(
    ("found", "count", "name"),
    [
        (node("a3-highgpu-8g"), 8, "a3-highgpu-8g"),
        (node("a3-highgpu-8g"), 2, "a3-highgpu-8g (2 of 8 GPUs)"),
        (node("p5.48xlarge"), 0, "p5.48xlarge (no GPU)"),
        (node("own", **{"nvidia.com/gpu": "4"}), 1, "own (1 of 4 GPUs)"),
        (node("g2-standard-4", labels=SLICED), 1, "g2-standard-4 (1 part of a GPU)"),
        (node("n2-standard-8"), 0, "n2-standard-8"),
    ],
)
def test_a_part_of_a_node_is_not_named_as_the_whole(found, count, name):
    labels = nodes.sample_labels([found], Hardware(1, gpu_count=count), Options())
    assert series.machine(series.hardware(labels)) == name


def test_a_spot_node_is_labelled_as_a_spot_machine_is():
    labels = nodes.sample_labels([node("p5.48xlarge", labels=SPOT)], TWO_GPUS, Options())
    assert labels["provisioning_model"] == "SPOT"
    both = [node("a", labels=each) for each in (SPOT, {"topology.kubernetes.io/region": "r"})]
    assert nodes.sample_labels(both, NO_GPUS, Options())["provisioning_model"] == "SPOT,STANDARD"


def test_autopilots_refusal_is_answered_with_the_flags_that_it_takes():
    said = "[denied by autogke-gpu-limitation] you must specify either node selector"
    assert "--k8s_node_selector=cloud.google.com/" in obstacles.of_refusal(said, Options()).remedy


def test_a_slice_whose_hosts_are_smaller_names_the_flag():
    asking = unplaced()
    asking["spec"]["containers"][0]["resources"]["limits"] = {"google.com/tpu": "8"}
    asking["status"]["conditions"][0]["message"] = "0/2 nodes: 2 Insufficient google.com/tpu."
    assert "--k8s_tpu_chips_per_node=4" in obstacles.worst(seen(asking), Options()).remedy
