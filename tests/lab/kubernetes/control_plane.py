"""The real etcd, API server, scheduler and controller manager, inside the lab's network.

Each of pytest's workers has its own lab, and so its own control plane. Its tests take turns, and
one may therefore own every node, or restart the API server.
"""

import base64
import contextlib
import secrets
import subprocess

import requests
import yaml

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes.api import Api, ApiError
from tests.lab.kubernetes.programs import program
from tests.lab.waiting import wait_until

PORT = 6443
SERVER = f"https://{CONTROLLER_ADDRESS}:{PORT}"
_ETCD = "http://127.0.0.1:2379"
# Process 1 of the namespace ends when its input does, so nothing outlives the tests.
_UNTIL_END_OF_INPUT = (
    'mount -t tmpfs tmpfs memory; trap exit USR1; { "$@" || kill -USR1 1; } & read -r _'
)
_CONTROLLERS = (
    *("job", "cronjob", "ttl-after-finished", "garbagecollector", "podgc", "namespace"),
    *("serviceaccount", "root-ca-cert-publisher", "resourcequota", "endpointslice", "disruption"),
    *("persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume"),
    *("node-lifecycle-controller", "taint-eviction-controller", "clusterrole-aggregation"),
)


def write_kubeconfig(path, server, authority, user, namespace=None):
    certificate = base64.b64encode(authority.read_bytes()).decode()
    cluster = {"server": server, "certificate-authority-data": certificate}
    context = {"cluster": "lab", "user": "lab"} | ({"namespace": namespace} if namespace else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": context}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


class ControlPlane:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.certificate, self.key = folder / "server.crt", folder / "server.key"
        self.admin = Api(SERVER, self.certificate, secrets.token_hex())
        self.kubeconfig = folder / "kubeconfig"
        self._running = {}

    def __enter__(self):
        (self.folder / "memory").mkdir()
        self._make_credentials()
        with contextlib.ExitStack() as on_failure, self.lab.entered():
            on_failure.push(self)
            self._start(
                "etcd",
                "--data-dir=memory/etcd",
                f"--listen-client-urls={_ETCD}",
                f"--advertise-client-urls={_ETCD}",
                "--listen-peer-urls=http://127.0.0.1:2380",
                "--heartbeat-interval=20",
                "--election-timeout=100",
            )
            self.start_api_server()
            self._start_controllers()
            wait_until(lambda: self.admin.within("default").get("serviceaccounts", "default"), 120)
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self.admin.close()
        for name in list(self._running):
            self._stop(name)

    def start_api_server(self):
        if "kube-apiserver" in self._running:
            return
        self._start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            f"--bind-address={CONTROLLER_ADDRESS}",
            f"--advertise-address={CONTROLLER_ADDRESS}",
            f"--secure-port={PORT}",
            "--permit-address-sharing",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--client-ca-file={self.certificate}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/16",
            f"--service-account-issuer={SERVER}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",  # As on most clusters, it is left to Pod Security to refuse.
            # Some clusters, such as OpenShift's, ask for more rights to set an owner.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # Or a new node would take no pod until a controller has lifted its taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        wait_until(self._is_ready, 180)

    def stop_api_server(self):
        """Without warning. Every connection breaks."""
        self._stop("kube-apiserver")

    def _start_controllers(self):
        common = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        common += ["--kube-api-qps=500", "--kube-api-burst=500"]
        self._start("kube-scheduler", *common)
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers={','.join(_CONTROLLERS)}",
            "--pvclaimbinder-sync-period=1s",  # A claim seen before its volume waits so long.
            # The nodes send no heartbeats. Eviction by taints needs that controller's index.
            *(
                f"--node-{name}-period=24h"
                for name in ("monitor", "monitor-grace", "startup-grace")
            ),
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.folder}/memory",
        )

    def _is_ready(self):
        for name, process in self._running.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
        try:
            return self.admin.request("GET", "/readyz").ok
        except (ApiError, requests.ConnectionError):
            return False

    def _make_credentials(self):
        key = ["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", self.key]
        subprocess.run(key, check=True)
        request = ["openssl", "req", "-x509", "-subj", "/CN=lab", "-days", "7"]
        request += ["-addext", f"subjectAltName=IP:{CONTROLLER_ADDRESS},IP:127.0.0.1"]
        request += ["-key", self.key, "-out", self.certificate]
        subprocess.run(request, capture_output=True, check=True)
        (self.folder / "tokens.csv").write_text(f"{self.admin.token},admin,1,system:masters\n")
        write_kubeconfig(self.kubeconfig, SERVER, self.certificate, {"token": self.admin.token})

    def _start(self, name, *arguments):
        command = ["nsenter", f"--net=/run/netns/{self.lab.name}"]
        command += ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        command += ["bash", "-ec", _UNTIL_END_OF_INPUT, name, program(name), *arguments]
        with (self.folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _stop(self, name):
        self._running.pop(name).communicate()
