"""A pod's life on its node, and what a test can do to it."""

import contextlib
import math
import signal
import time
from pathlib import Path

import requests

from tests.lab.hosts import run_script
from tests.lab.kubernetes import images, statuses
from tests.lab.kubernetes.api import ApiError
from tests.lab.kubernetes.sandbox import Sandbox
from tests.lab.kubernetes.settings import Waiting
from tests.lab.waiting import wait_until

_TICK = 0.02
_RETRY_SECONDS = 1
_NOT_ACTED_OUT = {
    *("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "hostAliases", "dnsConfig"),
    *("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "tty", "volumeDevices"),
}


class _StopError(Exception):
    pass


class Pod:
    """As far as `address`, `run`, `path` and `has_process` go, a test can treat it as a host."""

    def __init__(self, kubelet, node, manifest):
        self._kubelet, self._api = kubelet, kubelet.api
        self.node, self.manifest = node, manifest
        self.name, self.uid = manifest["metadata"]["name"], manifest["metadata"]["uid"]
        self.seen_at, self.started_at = time.time(), None
        """Unix times. The second is when its containers ran, just before the node said so."""
        self.containers, self.streams = {}, set()
        self.reported = {}
        """The status that the API server was last told."""
        self.waiting, self.verdict = {}, {}
        """Why each container has not started, and why the node ends the pod."""
        self.is_over = self.is_deleted = False

        self._spec = manifest["spec"]
        self._sandbox = Sandbox(kubelet, manifest)
        self.address = self._sandbox.address
        self._quiet_until = 0

    # For tests.

    def run(self, script, check=True):
        """Runs a script in the first container, as root and with every capability."""
        enter = ["nsenter", f"--target={self._first.pid}", "--all", "--root", "--wd"]
        return run_script(enter, script, check)

    def path(self, name):
        return Path(f"/proc/{self._first.pid}/root{name}")

    def has_process(self, command_line):
        return command_line in self.run("ps -eo args").splitlines()

    @property
    def is_running(self):
        return bool(self.started_at) and self._first.is_running

    def cut_streams(self):
        """Each exec's connection breaks. Its process goes on, and finds its input closed."""
        for stream in list(self.streams):
            stream.cut()

    def freeze_streams(self):
        """Each exec that is open now carries nothing more, and neither end is told."""
        for stream in list(self.streams):
            stream.is_frozen = True

    def run_out_of_memory(self, unreported_seconds=1):
        """With cgroup v2 the whole container dies, and the pod reads Running for a moment more."""
        self._quiet_until = time.monotonic() + unreported_seconds
        self._first.is_out_of_memory = True
        self._first.signal(signal.SIGKILL)

    def evict(self):
        """As `kubectl drain` does."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}}
        self._api.post("pods", f"{self.name}/eviction", body)

    def evict_for_pressure(self, resource="ephemeral-storage"):
        """As the kubelet does. The pod fails, and is not deleted."""
        message = f"The node was low on resource: {resource}. Threshold quantity: 10Gi. "
        disruption = {"type": "DisruptionTarget", "status": "True", "message": message}
        conditions = [disruption | {"reason": "TerminationByKubelet"}]
        self.verdict = {"reason": "Evicted", "message": message, "conditions": conditions}

    def evict_for_full_volume(self, name):
        """The pod's own fault, and so no disruption."""
        [volume] = (each for each in self._spec["volumes"] if each["name"] == name)
        limit = volume["emptyDir"]["sizeLimit"]
        message = f'Usage of EmptyDir volume "{name}" exceeds the limit "{limit}". '
        self.verdict = {"reason": "Evicted", "message": message}

    def preempt(self):
        """The real scheduler does it, for a more important pod that cannot bear this one."""
        if self.is_to_be_deleted or self.is_over:
            return
        elsewhere, host = self._api.within("default"), "kubernetes.io/hostname"
        term = {"topologyKey": host, "labelSelector": {}, "namespaces": [self._api.namespace]}
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec = {
            "priorityClassName": "system-cluster-critical",
            "nodeSelector": {host: self.node.name},
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"podAntiAffinity": apart},
            "containers": [{"name": "urgent", "image": "urgent"}],
        }
        elsewhere.create({"kind": "Pod", "metadata": {"name": self.uid}, "spec": spec})
        wait_until(lambda: self.is_to_be_deleted or self.is_over)
        elsewhere.delete("pods", self.uid, gracePeriodSeconds=0)
        elsewhere.close()

    # The kubelet's work.

    def live(self):
        try:
            with contextlib.suppress(_StopError):
                self._start()
                self._wait(lambda: not any(c.is_running for c in self.containers.values()))
                self._check_that_nothing_would_restart()
            self._stop_containers()
            self.is_over = True
            self._report()
            while not (self.is_to_be_deleted or self._kubelet.is_closing):
                time.sleep(_TICK)
            self._call(self._api.delete, "pods", self.name, gracePeriodSeconds=0)
        except _StopError:
            pass
        finally:
            self._remove()

    @property
    def _first(self):
        return self.containers[self._spec["containers"][0]["name"]]

    @property
    def is_to_be_deleted(self):
        return self.is_deleted or "deletionTimestamp" in self.manifest["metadata"]

    def _wait(self, condition):
        """Keeps the status up to date meanwhile. Raises if the pod has to stop."""
        while not condition():
            self._report()
            deadline = self.seen_at + self.manifest["spec"].get("activeDeadlineSeconds", math.inf)
            if time.time() >= deadline:
                message = "Pod was active on the node longer than the specified deadline"
                self.verdict = {"reason": "DeadlineExceeded", "message": message}
            if self.verdict or self.is_to_be_deleted or self._kubelet.is_closing:
                raise _StopError
            time.sleep(_TICK)

    def _sleep(self, seconds):
        end = time.monotonic() + seconds
        self._wait(lambda: time.monotonic() >= end)

    def _start(self):
        first, others = self._spec.get("initContainers", []), self._spec["containers"]
        unknown = _NOT_ACTED_OUT & {key for part in (self._spec, *first, *others) for key in part}
        assert not unknown, f"The stand-in for the kubelet does not act out {unknown}."
        self._report()
        self._make_sandbox()
        for spec in first:
            assert "restartPolicy" not in spec, "The stand-in for the kubelet has no sidecars."
            container = self._start_container(spec)
            self._wait(lambda container=container: not container.is_running)
            if container.state()["terminated"]["exitCode"]:
                raise _StopError
        for spec in others:
            self._start_container(spec)
        if self._first.is_running:
            self._kubelet.on_start(self)
        self.started_at = time.time()

    def _make_sandbox(self):
        for volume in self._spec.get("volumes", ()):
            self._add_volume(volume)
        while failure := self.node.sandbox_failure:
            failure = f"Failed to create pod sandbox: rpc error: code = Unknown desc = {failure}"
            self._note("Warning", "FailedCreatePodSandBox", failure)
            self._sleep(_RETRY_SECONDS)
        self._sandbox.open(self.node.boot_id)

    def _add_volume(self, volume):
        while True:
            try:
                return self._call(self._sandbox.add_volume, volume)
            except Waiting as waiting:
                failure = f'MountVolume.SetUp failed for volume "{volume["name"]}"'
                self._note("Warning", "FailedMount", f"{failure} : {waiting.args[1]}")
                self._sleep(_RETRY_SECONDS)

    def _start_container(self, spec):
        while spec["name"] not in self.containers:
            try:
                image = self._pull(spec["image"])
                if self.is_to_be_deleted:
                    raise _StopError
                self.containers[spec["name"]] = self._call(self._sandbox.start, spec, image)
            except Waiting as waiting:
                self._wait_out(spec, *waiting.args)
        return self.containers[spec["name"]]

    def _wait_out(self, spec, reason, message):
        self.waiting[spec["name"]] = {"reason": reason, "message": message}
        self._note("Warning", "Failed", message)
        self._sleep(_RETRY_SECONDS)
        if reason == "ErrImagePull":
            message = f'Back-off pulling image "{spec["image"]}": {reason}: {message}'
            self.waiting[spec["name"]] = {"reason": "ImagePullBackOff", "message": message}
            self._sleep(3 * _RETRY_SECONDS)

    def _pull(self, name):
        image, full = self._kubelet.images.get(name), images.full_name(name)
        if name in self.node.pulled:
            return image
        self._note("Normal", "Pulling", f'Pulling image "{name}"')
        failure = f'failed to pull and unpack image "{full}": failed to resolve reference "{full}"'
        if image is None:
            raise Waiting("ErrImagePull", f"rpc error: code = NotFound desc = {failure}: not found")
        offered = [secret["name"] for secret in self._spec.get("imagePullSecrets", ())]
        if image.pull_secret not in (None, *offered):
            refusal = "pull access denied, repository does not exist or may require authorization"
            raise Waiting("ErrImagePull", f"{failure}: {refusal}")
        self._sleep(image.pull_seconds)
        self._note("Normal", "Pulled", f'Successfully pulled image "{name}"')
        self.node.pulled.add(name)
        return image

    def _check_that_nothing_would_restart(self):
        policy = self._spec["restartPolicy"]
        has_failed = any(container.exit_code for container in self.containers.values())
        would = policy == "Always" or (policy == "OnFailure" and has_failed)
        assert not would, "The stand-in for the kubelet restarts nothing."

    def _stop_containers(self):
        began, running = time.monotonic(), self.containers.values()

        def is_time():
            grace = self.manifest["metadata"].get("deletionGracePeriodSeconds")
            grace = self._spec["terminationGracePeriodSeconds"] if grace is None else grace
            return self._kubelet.is_closing or time.monotonic() - began > max(grace, 2)

        for container in running:
            container.signal(signal.SIGTERM)
        while any(container.is_running for container in running):
            for container in running if is_time() else ():
                container.signal(signal.SIGKILL)
            time.sleep(_TICK)

    def _remove(self):
        for container in self.containers.values():
            container.remove()
        self.cut_streams()
        self._sandbox.remove()

    def _report(self):
        self._wait_for_node()
        if (status := statuses.of_pod(self)) != self.reported:
            while time.monotonic() < self._quiet_until and not self._kubelet.is_closing:
                time.sleep(_TICK)
            changes = {"metadata": {"uid": self.uid}, "status": status}
            self._call(self._api.patch, "pods", f"{self.name}/status", changes, "strategic-merge")
            self.reported = status

    def _note(self, level, reason, message):
        self._call(self._api.create, statuses.event(self, level, reason, message))

    def _wait_for_node(self):
        while self.node.is_silent and not self._kubelet.is_closing:
            time.sleep(_TICK)

    def _call(self, function, *arguments, **options):
        """Waits for an API server that is away. Raises once the pod or the test is over."""
        self._wait_for_node()
        while not (self.is_deleted or self._kubelet.is_closing):
            try:
                return function(*arguments, **options)
            except requests.RequestException:
                pass
            except ApiError as error:
                if error.status not in (404, 409, 429) and error.status < 500:
                    raise
            time.sleep(0.1)
        raise _StopError
