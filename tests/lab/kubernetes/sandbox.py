"""What a pod's containers share: a network, a name and volumes."""

import json
import shutil

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes import settings
from tests.lab.kubernetes.containers import Container, confine

_IN_ETC = ("hosts", "hostname", "resolv.conf")


class Sandbox:
    def __init__(self, kubelet, manifest):
        self._api, self._lab, self._manifest = kubelet.api, kubelet.lab, manifest
        self._folder = kubelet.folder / manifest["metadata"]["uid"]
        self._endpoint = self._lab.new_endpoint()
        self.address = self._endpoint.address
        self._hostname = manifest["spec"].get("hostname", manifest["metadata"]["name"][:63])
        self._volumes, self._pause = {}, None
        self._folder.mkdir()

    def add_volume(self, volume):
        folder = self._folder / "volumes" / volume["name"]
        made = settings.make_volume(self._api, self._manifest, volume, folder)
        self._volumes[volume["name"]] = made

    def open(self, boot_id):
        domain = f"{self._api.namespace}.svc.cluster.local"
        subdomain = self._manifest["spec"].get("subdomain")
        names = f"{self._hostname}.{subdomain}.{domain}\t" if subdomain else ""
        memory = {str(folder): tmpfs for folder, _, tmpfs in self._volumes.values() if tmpfs}
        pause = {"network": self._endpoint.network, "hostname": self._hostname, "memory": memory}
        files = {
            "hosts": f"127.0.0.1\tlocalhost\n{self.address}\t{names}{self._hostname}\n",
            "hostname": f"{self._hostname}\n",
            "resolv.conf": f"search {domain} svc.cluster.local cluster.local\n"
            f"nameserver {CONTROLLER_ADDRESS}\noptions ndots:5\n",
            "boot_id": f"{boot_id}\n",
            "pause.json": json.dumps(pause),
        }
        for name, text in files.items():
            (self._folder / name).write_text(text)
        self._endpoint.connect()
        self._pause, _ = confine("pause", self._folder / "pause.json")

    def start(self, spec, image):
        addresses = {"podIP": self.address, "hostIP": CONTROLLER_ADDRESS}
        defined = settings.variables(self._api, self._manifest | {"status": addresses}, spec)
        identity, home = settings.identity(self._manifest, spec, image)
        found = {
            "pause": self._pause.pid,
            "words": settings.command(spec, image, defined),
            "env": {"HOME": home, "HOSTNAME": self._hostname} | image.variables | defined,
            "workdir": spec.get("workingDir", image.workdir),
            "mounts": list(self._mounts(spec, image)),
            "termination_log": spec["terminationMessagePath"],
            "reports_log": spec["terminationMessagePolicy"] == "FallbackToLogsOnError",
        }
        return Container(self._folder / "containers" / spec["name"], image, identity | found)

    def remove(self):
        if self._pause:
            self._pause.communicate()
            self._endpoint.disconnect()
        shutil.rmtree(self._folder)

    def _mounts(self, spec, image):
        """Each is a path in the container, its source, and whether it is read-only."""
        for name in _IN_ETC:
            yield f"/etc/{name}", self._folder / name, False
        yield "/proc/sys/kernel/random/boot_id", self._folder / "boot_id", True
        for path, folder in {**self._lab.shared_by_all, **image.shared}.items():
            yield path, folder, False
        for mount in spec.get("volumeMounts", ()):
            folder, is_read_only, _ = self._volumes[mount["name"]]
            source = folder / mount.get("subPath", "")
            if not source.exists():
                source.mkdir(parents=True)
                source.chmod(folder.stat().st_mode)
            yield mount["mountPath"], source, is_read_only or mount.get("readOnly", False)
