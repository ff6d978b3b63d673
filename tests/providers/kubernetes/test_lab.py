"""The stand-in for the kubelet is as strict as a real one, as others' clients see it."""

import subprocess

import pytest

from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow


def status_at_the_end(kubernetes, name):
    def status():
        return kubernetes.admin.get("pods", name)["status"]

    wait_until(lambda: status()["phase"] in ("Succeeded", "Failed"))
    return status()


def test_a_pod_has_what_its_spec_gives_it_and_no_more(kubernetes):
    kubernetes.add_node()
    claim = kubernetes.add_claim("data")
    kubernetes.create({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "hush"}})
    headless = {"clusterIP": "None", "selector": {"app": "lab"}}
    kubernetes.create({"kind": "Service", "metadata": {"name": "all"}, "spec": headless})
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("memory", "data")]
    first = {"name": "first", "image": "debian:bookworm", "volumeMounts": mounts}
    script = "command -v python3 || echo $(WORD) $$$$ | tee /memory/note /data/note"
    word = [{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}}]
    pod = kubernetes.start_pod(
        container={"volumeMounts": mounts, "securityContext": {"runAsUser": 1234}},
        initContainers=[first | {"command": ["sh", "-c", script], "env": word}],
        volumes=[
            {"name": "memory", "emptyDir": {"medium": "Memory"}},
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        ],
        hostname="one",
        subdomain="all",
    )
    kubernetes.admin.patch("pods", "pod", {"metadata": {"labels": {"app": "lab"}}})
    other = kubernetes.start_pod("other")

    def run(name, script, **options):
        return kubernetes.kubectl("exec", "-i", name, "--", "sh", "-c", script, **options)

    assert (claim / "note").read_text() == "hush 1\n"
    assert kubernetes.kubectl("logs", "pod", "-c", "first", as_admin=True).stdout == "hush 1\n"
    done = run("pod", "cat /memory/note -; id -u >&2; exit 3", input="x" * 10**6, check=False)
    assert (done.returncode, done.stdout) == (3, "hush 1\n" + "x" * 10**6)
    assert "1234\n" in done.stderr
    command = [
        *kubernetes.kubectl_command(),
        "exec",
        "-i",
        "pod",
        "--",
        "sh",
        "-c",
        "exec 2>&-; cat",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as deaf:
        assert deaf.wait(30) == 0  # Its input has ended with its stderr, as under containerd.
    wait_until(lambda: pod.address in other.run("getent hosts one.all", check=False))
    script = "grep CapEff /proc/self/status; command -v sudo sshd; ls /var/run/secrets/*/*"
    listed = ["CapEff:", "00000000a80425fb", "ca.crt", "namespace", "token"]
    assert run("other", script, input="").stdout.split() == listed


def test_the_official_client_can_exec(kubernetes):
    from kubernetes import client, config, stream

    kubernetes.add_node()
    kubernetes.start_pod()
    api = client.CoreV1Api(config.new_client_from_config(str(kubernetes.kubeconfig)))
    exec_ = api.connect_get_namespaced_pod_exec

    said = stream.stream(exec_, "pod", kubernetes.namespace, command=["hostname"], stdout=True)

    assert said == "pod\n"


def test_pods_end_as_on_a_real_node(kubernetes):
    kubernetes.add_node()
    kubernetes.start_pod("late", activeDeadlineSeconds=1)
    kubernetes.start_pod("missing", {"command": ["nosuch"]})
    kubernetes.start_pod("greedy").run_out_of_memory(0)
    kubernetes.start_pod("crowded").evict_for_pressure()
    small = [{"name": "small", "emptyDir": {"sizeLimit": "5Mi"}}]
    kubernetes.start_pod("full", volumes=small).evict_for_full_volume("small")
    kubernetes.start_pod("drained").evict()

    def reason(name):
        status = status_at_the_end(kubernetes, name)
        assert status["phase"] == "Failed"
        return (
            status.get("reason") or status["containerStatuses"][0]["state"]["terminated"]["reason"]
        )

    reasons = list(map(reason, ("late", "missing", "greedy", "crowded", "full")))
    assert reasons == ["DeadlineExceeded", "StartError", "OOMKilled", "Evicted", "Evicted"]
    wait_until(lambda: not kubernetes.admin.get("pods", "drained"))
    kubernetes.start_pod("humble").preempt()
    wait_until(lambda: not kubernetes.admin.get("pods", "humble"))


def test_a_pod_waits_for_its_network_and_its_image_and_outlasts_a_lost_node(kubernetes):
    node, admin = kubernetes.nodes[kubernetes.add_node()], kubernetes.admin
    node.sandbox_failure = "no address is free"
    private = {"name": "main", "image": kubernetes.add_image("private", pull_secret="login")}
    admin.create(
        {"kind": "Pod", "metadata": {"name": "stranger"}, "spec": {"containers": [private]}}
    )
    wait_until(lambda: "no address is free" in str(admin.list("events")))
    node.sandbox_failure = None
    wait_until(lambda: "pull access denied" in str(admin.get("pods", "stranger")["status"]))

    impatient = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
    pod = kubernetes.start_pod(
        container=private,
        imagePullSecrets=[{"name": "login"}],
        tolerations=[impatient | {"effect": "NoExecute", "tolerationSeconds": 0}],
    )
    node.lose()
    wait_until(lambda: pod.is_to_be_deleted)
    assert kubernetes.kubectl("exec", "pod", "--", "true", check=False).returncode == 1
    assert pod.is_running
    node.is_silent = False
    wait_until(lambda: not admin.get("pods", "pod"))
