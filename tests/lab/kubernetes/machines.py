"""A `Vm` on a bare pod, outside any run."""

import contextlib

from accelbench.config.settings import Ssh
from accelbench.providers.kubernetes.cluster import Cluster
from accelbench.providers.kubernetes.exec_route import PodRoute
from accelbench.remote.transport import Timeouts, Transport
from tests.machines import open_vm


@contextlib.contextmanager
def open_pod(folder, kubeconfig, pod):
    route = PodRoute(Cluster.of({"kubeconfig": str(kubeconfig)}), pod.name, "main")
    with open_vm(folder) as vm:
        vm.transport = Transport(route, "runs/test", Timeouts.of(Ssh(retries=1, outage_seconds=1)))
        yield vm
