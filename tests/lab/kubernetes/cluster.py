"""What one test has of Kubernetes: a namespace, a user, and nodes."""

import itertools
import subprocess

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes.api import CLUSTER_WIDE, plural
from tests.lab.kubernetes.images import Image
from tests.lab.kubernetes.kubelet import Kubelet
from tests.lab.kubernetes.programs import program
from tests.lab.kubernetes.users import User, shipped_rules
from tests.lab.waiting import wait_until

_NUMBERS = itertools.count()
_RESOURCES = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "500Gi", "pods": "110"}
_MADE_BY_RUNS = ("jobs", "pods", "services", "secrets", "configmaps", "persistentvolumeclaims")
_VOLUME_SIZE = "1Ti"
_ROOT_CERTIFICATE = "kube-root-ca.crt"


class Kubernetes:
    """The namespace enforces the `baseline` Pod Security level."""

    def __init__(self, control_plane, folder):
        self.control_plane, self._folder = control_plane, folder
        self.namespace = f"test-{next(_NUMBERS)}"
        self.admin = control_plane.admin.within(self.namespace)
        self.kubelet = Kubelet(control_plane, self.admin, folder)
        self.nodes, self.pods = self.kubelet.nodes, self.kubelet.pods
        self._made = []
        self._node_numbers = itertools.count()

    def __enter__(self):
        labels = {"pod-security.kubernetes.io/enforce": "baseline"}
        self.create({"kind": "Namespace", "metadata": {"name": self.namespace, "labels": labels}})
        self.user = User(self, self._folder)
        self.user.grant(shipped_rules("role"))
        self.kubeconfig = self.user.kubeconfig
        self.flags = ["--cloud=Kubernetes", f"--kubeconfig={self.kubeconfig}"]
        wait_until(lambda: self.admin.get("serviceaccounts", "default"), 90)
        self.kubelet.__enter__()
        return self

    def __exit__(self, *exception):
        try:
            self.kubelet.__exit__(*exception)
        finally:
            self._empty()

    def _empty(self):
        self.start_api_server()
        for kind in ("cronjobs", "jobs"):
            self.admin.delete(kind)
        self.admin.delete("pods", gracePeriodSeconds=0)
        for kind, name in reversed(self._made):
            if kind in CLUSTER_WIDE:
                self.admin.delete(kind, name)
        self.user.close()
        self.admin.close()

    def create(self, body):
        """As the administrator. It goes with the test, and is none of the `holdings`."""
        made = self.admin.create(body)
        self._made.append((plural(body["kind"]), made["metadata"]["name"]))
        return made

    def add_node(self, name=None, *, labels=None, taints=(), resources=None, runs_pods=True):
        """A taint is written as for kubectl: `key=value:NoSchedule`. Returns the node's name."""
        name = name or f"node-{next(self._node_numbers)}"
        platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        labels = platform | {"kubernetes.io/hostname": name} | (labels or {})
        resources = _RESOURCES | {key: str(value) for key, value in (resources or {}).items()}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": CONTROLLER_ADDRESS}],
        }
        if runs_pods:
            status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self.kubelet.add_node(name)}}
        node = {"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}
        self.create(node | {"spec": {"taints": list(map(_taint, taints))}})
        return name

    def add_nodes(self, count, **details):
        return [self.add_node(**details) for _ in range(count)]

    def add_image(self, name, **details):
        self.kubelet.images[name] = Image(**details)
        return name

    def add_claim(self, name, folder=None, mode="ReadWriteMany"):
        """Returns the folder behind it, which root owns."""
        folder = folder or self._folder / f"claim-{name}"
        volume, size = self._add_volume(name, folder, mode), {"storage": _VOLUME_SIZE}
        spec = {"accessModes": [mode], "resources": {"requests": size}, "volumeName": volume}
        self.create({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
        wait_until(
            lambda: self.admin.get("persistentvolumeclaims", name)["status"]["phase"] == "Bound"
        )
        return folder

    def add_storage_class(self, name, volumes=2):
        """Nothing provisions volumes here, so that many are made beforehand."""
        for each in (f"{name}-{number}" for number in range(volumes)):
            self._add_volume(each, self._folder / each, "ReadWriteOnce", storageClassName=name)

    def _add_volume(self, name, folder, mode, **spec):
        folder.mkdir(exist_ok=True)
        name, size = f"{self.namespace}-{name}", {"storage": _VOLUME_SIZE}
        spec |= {"accessModes": [mode], "capacity": size, "hostPath": {"path": str(folder)}}
        self.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
        return name

    def running_pods(self, count=1, seconds=60):
        """Waits until that many are known to run. Returns them in the order of their names."""

        def find():
            pods = [p for p in self.pods if p.is_running and p.reported["phase"] == "Running"]
            return len(pods) >= count and sorted(pods, key=lambda pod: pod.name)

        return wait_until(find, seconds)

    def start_pod(self, name="pod", container=None, **spec):
        """A bare pod that only waits, unless `container` gives another command."""
        idle = ["bash", "-c", "trap exit TERM; while :; do sleep infinity & wait; done"]
        first = {"name": "main", "image": "python:3.12-bookworm", "command": idle}
        spec = {"restartPolicy": "Never", "containers": [first | (container or {})]} | spec
        self.create({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
        wait_until(lambda: self.admin.get("pods", name)["status"]["phase"] != "Pending", 60)
        return next(pod for pod in reversed(self.pods) if pod.name == name)

    def let_user_read_nodes(self):
        """Grants the optional ClusterRole that we ship."""
        self.user.grant(shipped_rules("node-reader"), "ClusterRole")

    def holdings(self):
        """What is in the namespace, but for what the test itself has put there."""
        found = [
            (kind, item["metadata"]["name"])
            for kind in _MADE_BY_RUNS
            for item in self.admin.list(kind)
        ]
        others = {*self._made, ("configmaps", _ROOT_CERTIFICATE)}
        return ["/".join(item) for item in found if item not in others]

    def stop_api_server(self):
        self.control_plane.stop_api_server()

    def start_api_server(self):
        self.control_plane.start_api_server()

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def kubectl_command(self, *, as_admin=False):
        kubeconfig = self.control_plane.kubeconfig if as_admin else self.kubeconfig
        where = [f"--kubeconfig={kubeconfig}", f"--namespace={self.namespace}"]
        return [str(program("kubectl")), *where, f"--cache-dir={self.control_plane.folder}/cache"]

    def kubectl(self, *arguments, as_admin=False, check=True, **options):
        command = [*self.kubectl_command(as_admin=as_admin), *arguments]
        done = subprocess.run(command, **{"capture_output": True, "text": True} | options)
        assert not (check and done.returncode), done.stderr
        return done


def _taint(text):
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
