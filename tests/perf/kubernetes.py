"""Our own time on Kubernetes, with a real control plane and a stand-in for the kubelet."""

import contextlib
import os
import shlex
import statistics
import time

from tests.driver import Pkb
from tests.lab.kubernetes.cluster import Kubernetes
from tests.lab.kubernetes.control_plane import ControlPlane
from tests.lab.kubernetes.machines import open_pod
from tests.perf.engine import LAUNCHER
from tests.perf.measure import Program, limit, medians, ratio

_ROUNDS = 5
_COPIED_MIB = 64
_NOTES_THE_TIME = """
def Prepare(spec):
    for vm in spec.vms:
        vm.RemoteCommand("true")
    note(time.time())
def Run(spec): return []
def Cleanup(spec): pass
"""


@contextlib.contextmanager
def _cluster(lab, folder):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        os.environ.pop(name, None)
    for name in ("control-plane", "nodes"):
        (folder / name).mkdir(parents=True)
    with (
        ControlPlane(lab, folder / "control-plane") as control_plane,
        Kubernetes(control_plane, folder / "nodes") as cluster,
    ):
        cluster.add_nodes(8)
        yield cluster


def _commands(cluster, folder):
    pod, kubectl = cluster.start_pod(), cluster.kubectl_command()
    with open_pod(folder, cluster.kubeconfig, pod) as vm:
        baseline, plain, robust = medians(
            50,
            Program(*kubectl, "exec", pod.name, "--", "true"),
            lambda: vm.RemoteCommand("true"),
            lambda: vm.RobustRemoteCommand("true"),
        )
        yield ratio("Kubernetes: RemoteCommand('true'), kubectl exec", plain, baseline, 1 / 5)
        yield ratio("  RobustRemoteCommand('true')", robust, baseline, 1 / 5)

        large = folder / "large"
        large.write_bytes(os.urandom(_COPIED_MIB << 20))
        cat = f"{shlex.join(kubectl)} exec -i {pod.name} -- sh -c"
        cat_there, cat_back, there, back = medians(
            3,
            Program("sh", "-c", f"{cat} 'cat >/tmp/large' <{large}"),
            Program("sh", "-c", f"{cat} 'cat /tmp/large' >{large} </dev/null"),
            lambda: vm.PushFile(large, "/tmp/large"),
            lambda: vm.PullFile(large, "/tmp/large"),
        )
    for name, ours, theirs in (("PushFile", there, cat_there), ("PullFile", back, cat_back)):
        yield ratio(f"  {name} of {_COPIED_MIB} MiB, kubectl exec cat", ours, theirs, at_most=2)


def _launch(cluster, folder, count):
    """From the start of `pkb` to the end of the benchmark's first command on every pod.

    Only the time from a node's first sight of a pod until its containers run is taken off, so that
    of the Job's controller and of the scheduler counts as ours.
    """
    pkb, added = Pkb(folder / f"{count}-pods"), []
    flags = [*pkb.module(_NOTES_THE_TIME), *cluster.flags, f"--temp_dir={pkb.temp_dir}"]
    for _ in range(_ROUNDS):
        launched = time.time()
        Program(*LAUNCHER, *flags, f"--num_vms={count}")()
        own_start = max(pod.started_at - pod.seen_at for pod in cluster.pods[-count:])
        added.append(float(pkb.notes()[-1]) - launched - own_start)
    return statistics.median(added)


def kubernetes(lab, folder):
    with _cluster(lab, folder / "kubernetes") as cluster:
        yield from _commands(cluster, folder)
        one, eight = (_launch(cluster, folder, count) for count in (1, 8))
    yield limit("  launch to first command, less the pod's start", one, seconds_under=3)
    yield limit("  the same with 8 pods", eight, seconds_under=3)


MEASUREMENTS = (kubernetes,)
