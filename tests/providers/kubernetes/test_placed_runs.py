"""Where a run's pods land, how long they may stay, and what the samples say of them."""

import json
import time
from datetime import datetime

import pytest
import yaml

from accelbench.results.history import labels as series
from accelbench.results.records import from_labels
from accelbench.runner import journal
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

NO_CHECK = "--gpu_health_check=off"  # The nodes only say that they have GPUs.
WAITS = """
def Run(spec):
    note("Run")
    while not (HERE / "go").exists():
        spec.vms[0].RemoteCommand("sleep 0.1")
    return [Sample("answer", 42, "units")]
"""
LITTLE_SLACK = "from accelbench.providers.kubernetes import job\njob.SLACK_SECONDS = 1"


def gke_node(kubernetes, kind, gpu, count):
    labels = {
        "node.kubernetes.io/instance-type": kind,
        "topology.kubernetes.io/region": "us-central1",
        "topology.kubernetes.io/zone": "us-central1-a",
        "cloud.google.com/gke-accelerator": gpu,
        "nvidia.com/cuda.driver-version.full": "580.65.06",
    }
    taints = ["nvidia.com/gpu=present:NoSchedule"]
    return kubernetes.add_node(labels=labels, taints=taints, resources={"nvidia.com/gpu": count})


def results(pkb, metric, run_uri):
    lines = (pkb.temp_dir / f"runs/{run_uri}/perfkitbenchmarker_results.json").read_text()
    return [row for row in map(json.loads, lines.splitlines()) if row["metric"] == metric]


def test_pods_wait_for_their_gpus_and_then_get_the_runs_whole_time(pkb, kubernetes):
    kubernetes.let_user_read_nodes()
    gke_node(kubernetes, "g2-standard-96", "nvidia-l4", 8)
    nodes = [gke_node(kubernetes, "a3-highgpu-8g", "nvidia-h100-80gb", 8)]
    prices = {"GCP": {"hourly": {"a3-highgpu-8g": {"on_demand": 80}}}}
    flags = ["--num_vms=2", "--gpu_type=h100", "--gpu_count=2", "--k8s_wait_for_nodes", NO_CHECK]
    flags += ["--timeout_minutes=10", f"--price_file={pkb.write('prices.yaml', prices)}"]
    process = pkb.start(*pkb.module(WAITS + LITTLE_SLACK), *kubernetes.flags, *flags)
    assert any("No node takes the pod: 0/2 nodes are available" in line for line in process.stderr)
    [job], [service] = kubernetes.admin.list("jobs"), kubernetes.admin.list("services")
    assert job["spec"]["activeDeadlineSeconds"] >= 70 * 60
    assert service["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]

    time.sleep(3)  # Longer than the slack.
    nodes.append(gke_node(kubernetes, "a3-highgpu-8g", "nvidia-h100-80gb", 8))
    wait_until(lambda: "Run" in pkb.notes(), 90)
    [job] = kubernetes.admin.list("jobs")
    began = datetime.fromisoformat(job["status"]["startTime"]).timestamp()
    last_start = max(pod.started_at for pod in kubernetes.pods)
    assert 600 <= began + job["spec"]["activeDeadlineSeconds"] - last_start < 700
    (pkb.folder / "go").touch()
    pkb.finish(process)

    labels = pkb.samples("answer")[0]["labels"]
    assert sorted(labels["k8s_nodes"].split(",")) == nodes
    wanted = {"cloud": "Kubernetes", "machine_type": "a3-highgpu-8g", "zone": "us-central1-a"}
    wanted |= {"gpu_type": "h100", "gpu_count": "2", "k8s_node_driver_version": "580.65.06"}
    assert labels.items() >= wanted.items()
    assert pkb.values("hourly_price") == [40]
    [cost] = pkb.samples("cost")
    assert cost["labels"]["priced_as"] == "0.25 x a3-highgpu-8g (on_demand)"
    assert cost["value"] * 3600 / 40 == pytest.approx(sum(pkb.values("billed_time")), abs=1.01)


def test_later_stages_find_the_pod_though_the_current_context_has_changed(pkb, kubernetes):
    kubernetes.add_node(labels={"node.kubernetes.io/instance-type": "n2-standard-8"})
    flags = [*pkb.module(), *kubernetes.flags, "--run_uri=r", "--hourly_price_usd=3"]
    pkb(*flags, "--run_stage=provision,prepare")
    config = yaml.safe_load(kubernetes.kubeconfig.read_text())
    [context] = config["contexts"]
    other = {"name": "other", "context": context["context"] | {"namespace": "default"}}
    config |= {"current-context": "other", "contexts": [context, other]}
    kubernetes.kubeconfig.write_text(yaml.dump(config))
    pkb(*flags, "--run_stage=run,cleanup,teardown")
    assert pkb.notes() == ["Prepare", "Run", "Cleanup"]
    assert "machine_type" not in pkb.samples("answer")[0]["labels"]  # It may not read nodes.
    assert pkb.values("hourly_price") == [3]
    assert pkb.values("cost")[0] > 0


def test_runs_take_turns_in_one_pod_and_another_node_starts_no_new_series(pkb, kubernetes):
    first = kubernetes.add_node()
    flags = [*pkb.module(), *kubernetes.flags]
    pkb(*flags, "--run_uri=a", "--num_benchmark_copies=2", "--reuse_machines")
    assert len(kubernetes.pods) == 1
    kubernetes.admin.patch("nodes", first, {"spec": {"unschedulable": True}})
    second = kubernetes.add_node()
    pkb(*flags, "--run_uri=b")
    rows = results(pkb, "answer", "a") + results(pkb, "answer", "b")
    found = [(from_labels(row["labels"]), row["run_uri"]) for row in rows]
    assert [labels["k8s_nodes"] for labels, _ in found] == [first, first, second]
    assert len({repr(sorted(series.identity(*each).items())) for each in found}) == 1
    priced = pkb("compare", "a", "b", "--metric=answer", "--hourly_price_usd=7", "--format=json")
    assert {row["hourly_usd"] for row in json.loads(priced.stdout)["ranking"]} == {7}


def test_a_slice_is_one_group_whose_pods_know_each_other(pkb, kubernetes):
    def add_host(pool):
        labels = {
            "cloud.google.com/gke-tpu-accelerator": "tpu-v5p-slice",
            "cloud.google.com/gke-tpu-topology": "2x2x2",
            "cloud.google.com/gke-nodepool": pool,
            "node.kubernetes.io/instance-type": "ct5p-hightpu-4t",
        }
        taints = ["google.com/tpu=present:NoSchedule"]
        kubernetes.add_node(labels=labels, taints=taints, resources={"google.com/tpu": 4})

    for pool in "abab":
        add_host(pool)
    kubernetes.let_user_read_nodes()
    looks = """
        def Run(spec):
            for vm in spec.tpus[0].workers:
                last = "getent hosts ${TPU_WORKER_HOSTNAMES#*,}"
                script = f"echo $TPU_WORKER_ID; until {last}; do sleep 0.1; done"
                index, address = vm.RemoteCommand(script, timeout=60)[0].split()[:2]
                note(f"{index} {address == spec.vms[1].internal_ip} {vm.accelerators.count}")
            return [Sample("answer", 42, "")]
    """
    pkb(*pkb.module(looks), *kubernetes.flags, "--tpu_type=v5p-16", NO_CHECK)
    assert pkb.notes()[1:3] == ["0 True 4", "1 True 4"]
    labels = pkb.samples("answer")[0]["labels"]
    assert labels["k8s_nodes"].replace("node-", "") in ("0,2", "2,0", "1,3", "3,1")
    assert (labels["tpu_type"], labels["tpu_topology"]) == ("v5p-16", "2x2x2")
    assert pkb.samples("cost")[0]["labels"]["priced_as"] == "4 x tpu-v5p (on_demand)"


@pytest.mark.usefixtures("workloads")
def test_a_queue_that_takes_its_place_back_interrupts_the_run(pkb, kubernetes):
    def set_suspended(value):
        [job] = wait_until(lambda: kubernetes.admin.list("jobs"))
        kubernetes.admin.patch("jobs", job["metadata"]["name"], {"spec": {"suspend": value}})

    kubernetes.add_node()
    process = pkb.start(*pkb.module(WAITS), *kubernetes.flags, "--k8s_queue=team")
    set_suspended(False)
    wait_until(lambda: "Run" in pkb.notes(), 90)
    set_suspended(True)
    assert "was suspended, as a queue does" in pkb.finish(process, 1).stderr
    assert pkb.statuses()[0]["failed_substatus"] == "INTERRUPTED"


def test_a_pod_that_its_node_does_not_stop_stays_in_the_journal(pkb, kubernetes):
    impatient = (
        "from accelbench.providers.kubernetes import provider\nprovider._STOPPING_SECONDS = 0"
    )
    node = kubernetes.nodes[kubernetes.add_node()]
    flags = [*pkb.module(impatient), *kubernetes.flags, "--run_uri=r"]
    kubernetes.user.revoke("jobs", "patch")
    assert "deadline cannot be moved" in pkb(*flags, "--run_stage=provision").stderr
    node.is_silent = True
    said = pkb(
        *flags, "--run_stage=teardown", "--ssh_retries=1", "--ssh_connect_timeout=1", status=1
    ).stderr
    assert f"the node {node.name} has not stopped the pod" in said
    [entry], _ = journal.read_all()
    assert entry.is_abandoned
    node.is_silent = False
    pkb("sweep", "--delete", *kubernetes.flags)
