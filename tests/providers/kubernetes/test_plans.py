"""What needs no cluster: the Job that the flags lead to."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.providers.kubernetes import gpu_labels, pod_patch

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DRY_RUN = ["--cloud=kubernetes", "--dry_run", "--format=json"]


def bodies(pkb, *flags):
    [run] = json.loads(pkb(*DRY_RUN, *flags).stdout)["runs"]
    requests = run["requests"] + run["supporting_requests"]
    assert {request["api"] for request in requests} == {"kubernetes"}
    return [request["body"] for request in requests]


def pod_of(pkb, *flags):
    return bodies(pkb, *flags)[0]["spec"]["template"]["spec"]


def limits(pod):
    return pod["containers"][0]["resources"]["limits"]


def test_a_dry_run_shows_the_job_and_its_service_and_needs_no_kubeconfig(pkb):
    flags = ["--num_vms=3", "--timeout_minutes=10", "--k8s_wait_minutes=5", "--owner=Zoë O'Neil!"]
    job, service = bodies(pkb, *flags, "--k8s_namespace=ml")
    wanted = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimit": 0}
    assert job["spec"].items() >= (wanted | {"ttlSecondsAfterFinished": 120}).items()
    assert 900 <= job["spec"]["activeDeadlineSeconds"] <= 960
    assert job["metadata"]["namespace"] == "ml"
    assert job["metadata"]["labels"]["owner"] == "Zo__O_Neil"
    template = job["spec"]["template"]
    assert template["metadata"]["labels"].keys() >= {"accelbench-expires", "perfkit_uuid"}
    pod = template["spec"]
    assert (pod["restartPolicy"], pod["automountServiceAccountToken"]) == ("Never", False)
    assert not pod.keys() & {"hostNetwork", "hostIPC", "hostPID"}
    assert pod["affinity"]["podAntiAffinity"][REQUIRED][0]["topologyKey"].endswith("/hostname")
    assert pod["subdomain"] == service["metadata"]["name"]
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert service["metadata"]["ownerReferences"][0]["name"] == job["metadata"]["name"]
    assert len(bodies(pkb)) == 1
    said = pkb(*DRY_RUN[:2], "--benchmarks=mlperf").stdout
    assert "1 x Kubernetes with no GPU" in said
    assert "1 run planned, with nothing to rent." in said


def test_a_dry_run_does_not_import_the_client(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "accelbench", *DRY_RUN]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "accelbench.providers.kubernetes.job" in imported
    assert not imported & {"kubernetes", "websocket", "boto3", "google.cloud.compute_v1"}


ZONE = "topology.kubernetes.io/zone"


@pytest.mark.parametrize(
    "flags",
    [
        "--zone=z1",
        "--zone=z1 --tpu_type=v6e-8",
        "--zone=z2 --tpu_zone=z1 --tpu_type=v6e-8",
        "--config_override=cluster_boot.vm_groups.default.vm_spec.Kubernetes.zone=z1",
    ],
)
def test_a_zone_selects_nodes(pkb, flags):
    assert pod_of(pkb, *flags.split())["nodeSelector"][ZONE] == "z1"
    assert "no effect" not in pkb(*DRY_RUN, *flags.split()).stderr


def test_of_several_zones_any_will_do_and_the_pods_prefer_the_same(pkb):
    flags = ["--zone=a,b", "--failover_zones=c", "--num_vms=2"]
    for more in [], ["--gpu_type=h100"]:
        affinity = pod_of(pkb, *flags, *more)["affinity"]
        for term in affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]:
            assert {"key": ZONE, "operator": "In", "values": [*"abc"]} in term["matchExpressions"]
        [[together]] = affinity["podAffinity"].values()
        assert together["podAffinityTerm"]["topologyKey"] == ZONE
    assert "nodeSelector" not in pod_of(pkb, "--failover_zones=c")


def test_a_selector_that_names_the_gpu_stands_alone_as_autopilot_demands(pkb):
    key = "cloud.google.com/gke-accelerator"
    selector = f"--k8s_node_selector={key}=nvidia-h100-80gb"
    assert "affinity" in pod_of(pkb, "--gpu_type=l4", selector)
    pod = pod_of(pkb, "--gpu_type=h100", selector)
    assert (pod["nodeSelector"], "affinity" in pod) == ({key: "nvidia-h100-80gb"}, False)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--gce_provisioning_model=SPOT", "no effect: --gce_provisioning_model"),
        ("--gpu_count=8", "ask for no RDMA"),
        ("--gpu_count=8 --k8s_resources=vpc.amazonaws.com/efa=32", "has no RDMA or EFA libraries"),
        ("--gpu_count=8 --k8s_resources=vpc.amazonaws.com/efa=32 --image=efa:1", ""),
        ("--gpu_count=8 --nofast_network", ""),
    ],
)
def test_what_a_rented_machine_would_have_had_is_warned_of(pkb, flags, warning):
    said = pkb(*DRY_RUN, "--num_vms=2", *flags.split()).stderr
    assert warning in said if warning else not said


@pytest.mark.parametrize("flag", ["--k8s_node_selector=pool=a", "--k8s_cache_claim=cache"])
def test_a_forgotten_cloud_rents_nothing(pkb, flag):
    assert "needs --cloud=Kubernetes" in pkb.refusal("--dry_run", flag)


def test_each_flag_reaches_the_pod(pkb):
    flags = ["--k8s_queue=team", "--k8s_service_account=bench", "--k8s_runtime_class=nvidia"]
    flags += ["--k8s_image_pull_secrets=a,b", "--k8s_resources=rdma/ib=1", "--k8s_cpus=16"]
    flags += ["--k8s_memory=64Gi", "--k8s_node_selector=pool=a", "--k8s_priority_class=low"]
    flags += ["--k8s_tolerations=dedicated=ml:NoSchedule,spot", "--gpu_count=2", "--image=my/own:1"]
    [job] = bodies(pkb, *flags)
    assert job["spec"]["suspend"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    pod = job["spec"]["template"]["spec"]
    names = (pod["serviceAccountName"], pod["runtimeClassName"], pod["priorityClassName"])
    assert names == ("bench", "nvidia", "low")
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]
    assert pod["nodeSelector"] == {"pool": "a"}
    assert pod["containers"][0]["image"] == "my/own:1"
    assert limits(pod) == {"rdma/ib": "1", "nvidia.com/gpu": "2", "memory": "64Gi"}
    assert pod["containers"][0]["resources"]["requests"]["cpu"] == "16"
    assert pod["tolerations"] == [
        {"key": "rdma/ib", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "dedicated", "operator": "Equal", "value": "ml", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists"},
    ]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--machine_type=a3-highgpu-8g"], "8"),
        (["--machine_type=p5.48xlarge", "--gpu_count=2"], "2"),
        (["--machine_type=gd-8xh100ib-i128", "--gpu_type=h100"], "1"),
    ],
)
def test_a_machine_type_selects_nodes_and_brings_its_gpus(pkb, flags, count):
    pod = pod_of(pkb, *flags)
    assert pod["nodeSelector"] == {gpu_labels.INSTANCE_TYPE: flags[0].partition("=")[2]}
    assert limits(pod) == {"nvidia.com/gpu": count}
    assert "no effect" not in pkb(*DRY_RUN, *flags).stderr


@pytest.mark.parametrize(
    ("flags", "accelerator", "topology", "pods", "chips"),
    [
        ("--tpu_type=v6e-1", "tpu-v6e-slice", "1x1", 1, 1),
        ("--tpu_type=v6e-8", "tpu-v6e-slice", "2x4", 1, 8),
        ("--tpu_type=v6e-8 --k8s_tpu_chips_per_node=4", "tpu-v6e-slice", "2x4", 2, 4),
        ("--tpu_type=v5litepod-16", "tpu-v5-lite-podslice", "4x4", 4, 4),
        ("--tpu_type=v5p-8", "tpu-v5p-slice", "2x2x1", 1, 4),
        ("--tpu_type=v4 --tpu_topology=2x2x4", "tpu-v4-podslice", "2x2x4", 4, 4),
        ("--tpu_type=tpu7x-16", "tpu7x", "2x2x2", 2, 4),
    ],
)
def test_a_tpu_slice_is_one_pod_for_each_host(pkb, flags, accelerator, topology, pods, chips):
    job = bodies(pkb, "--benchmarks=mlperf", *flags.split())[0]
    pod = job["spec"]["template"]["spec"]
    assert [*pod["nodeSelector"].values()] == [accelerator, topology]
    assert (job["spec"]["completions"], limits(pod)) == (pods, {"google.com/tpu": str(chips)})
    assert pod["tolerations"][0]["key"] == "google.com/tpu"
    if pods > 1:
        variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
        name = job["metadata"]["name"]
        assert variables["TPU_WORKER_HOSTNAMES"].split(",")[-1] == f"{name}-{pods - 1}.{name}"
        assert pod["affinity"]["podAffinity"][REQUIRED][0]["topologyKey"].endswith("gke-nodepool")


@pytest.mark.parametrize(
    ("gpu_type", "key", "taken", "left"),
    [
        ("h100", "cloud.google.com/gke-accelerator", "nvidia-h100-mega-80gb", "nvidia-h200-141gb"),
        ("a100", "cloud.google.com/gke-accelerator", "nvidia-tesla-a100", "nvidia-l4"),
        ("b200", "cloud.google.com/gke-accelerator", "nvidia-b200", "nvidia-gb200"),
        ("H100", "nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3", "NVIDIA-GH200-480GB"),
        ("h100-pcie", "nvidia.com/gpu.product", "NVIDIA-H100-PCIe", "NVIDIA-H100-80GB-HBM3"),
        ("a10", "nvidia.com/gpu.product", "NVIDIA-A10", "NVIDIA-A100-SXM4-40GB"),
        ("l4", "nvidia.com/gpu.product", "NVIDIA-L4", "NVIDIA-L40S"),
        ("t4", "nvidia.com/gpu.product", "Tesla-T4", "Tesla-T4-SHARED"),
        ("a100", "nvidia.com/gpu.product", "NVIDIA-A100-SXM4-40GB", "A100-SXM4-40GB-MIG-1g.5gb"),
        ("l40s", "karpenter.k8s.aws/instance-gpu-name", "l40s", "l4"),
        ("l4", gpu_labels.INSTANCE_TYPE, "g6.xlarge", "g6f.xlarge"),
    ],
)
def test_a_gpu_type_takes_its_own_nodes_and_no_others(gpu_type, key, taken, left):
    for nodes in ([], [{key: left}]):
        values = gpu_labels.choices(gpu_type, None, nodes)[key]
        assert taken in values
        assert left not in values


def test_the_nodes_add_spellings_that_no_table_has():
    nodes = [{"gpu.nvidia.com/class": "H100_NVLINK_80GB", "site/gpu": "sxm.h100"}]
    assert "H100_NVLINK_80GB" in gpu_labels.choices("h100", None, nodes)["gpu.nvidia.com/class"]
    assert gpu_labels.choices("h100", "site/gpu", nodes) == {"site/gpu": ["h100", "sxm.h100"]}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--k8s_namespace=My_Team", "small letters"),
        ("--k8s_namepsace=ml", "Did you mean 'k8s_namespace'"),
        ("--k8s_memory=64", "a size such as 64Gi"),
        ("--k8s_resources=rdma", "NAME=COUNT"),
        ("--k8s_resources=nvidia.com/gpu=8", "with --gpu_count"),
        ("--k8s_tolerations=a=b:Never", "KEY[=VALUE][:EFFECT]"),
        ("--gpu_type=h100,a100", "cannot be the label of a node"),
        ("--gpu_type=h100 --gpu_count=0", "cannot go with"),
        ("--machine_type=g2-standard-4 --gpu_count=2", "has only 1"),
        ("--machine_type=g2-standard-4 --gpu_type=h100", "has the GPU l4"),
        ("--machine_type=ct6e-standard-4t", "--tpu_type=v6e-4"),
        ("--machine_type=a --k8s_node_selector=node.kubernetes.io/instance-type=b", "already"),
        ("--tpu_type=v3-8", "not v3"),
        ("--tpu_type=v6e-4x4", "--tpu_type=v6e --tpu_topology=4x4"),
        ("--machine_type=ct5lp-hightpu-4t", "is a TPU's host"),
        ("--zone=a/b", "cannot be the label of a node"),
        ("--tpu_type=v6e-8 --k8s_tpu_chips_per_node=3", "must divide"),
        ("--tpu_type=v6e-8 --gpu_count=1", "One Job holds all the machines"),
        ("--k8s_pod_patch=nowhere.yaml", "Cannot read nowhere.yaml"),
    ],
)
def test_what_cannot_work_is_refused_without_a_cluster(pkb, flags, cause):
    assert cause in pkb.refusal("--cloud=Kubernetes", *flags.split())


def test_a_kubernetes_flag_without_the_cloud_rents_nothing_elsewhere(pkb):
    assert "needs --cloud=Kubernetes" in pkb.refusal("--k8s_namespace=ml")


def test_a_patch_is_merged_as_kubectl_would(pkb):
    patch = """
        metadata: {annotations: {k8s.v1.cni.cncf.io/networks: rdma}, labels: {team: ml}}
        spec:
          enableServiceLinks: null
          tolerations: [{key: spot, operator: Exists}]
          volumes: [{name: extra, emptyDir: {}}]
          containers:
            - name: machine
              securityContext: {capabilities: {add: [IPC_LOCK]}}
              volumeMounts: [{name: extra, mountPath: /extra}]
              env:
                - {name: TOKENIZERS_PARALLELISM, value: "false"}
                - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
            - {name: exporter, image: exporter:1}
    """
    plain = pod_of(pkb, "--gpu_count=1")
    [job] = bodies(pkb, "--gpu_count=1", f"--k8s_pod_patch={pkb.write('patch.yaml', patch)}")
    metadata, pod = job["spec"]["template"]["metadata"], job["spec"]["template"]["spec"]
    assert metadata["labels"].keys() >= {"team", "accelbench-expires"}
    assert "enableServiceLinks" not in pod
    assert [each["key"] for each in pod["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert pod["volumes"] == [*plain["volumes"], {"name": "extra", "emptyDir": {}}]
    machine, exporter = pod["containers"]
    assert machine["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
    assert machine["volumeMounts"][:-1] == plain["containers"][0]["volumeMounts"]
    assert (machine["env"][-1]["name"], exporter["name"]) == ("HF_TOKEN", "exporter")


def in_machine(fields):
    return f"spec: {{containers: [{{name: machine, {fields}}}]}}"


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("metadata: {labels: {accelbench-expires: '9'}}", "may not change metadata.labels"),
        ("metadata: {labels: {perfkit_uuid: null}}", "may not change metadata.labels"),
        ("spec: {restartPolicy: OnFailure}", "may not change spec.restartPolicy"),
        ("spec: {activeDeadlineSeconds: 5}", "--timeout_minutes"),
        ("spec: {containers: null}", "may not change spec.containers"),
        ("spec: {affinity: null}", "may not change spec.affinity"),
        (
            f"spec: {{affinity: {{nodeAffinity: {{{REQUIRED}: {{nodeSelectorTerms: [{{}}]}}}}}}}}",
            "--k8s_node_selector",
        ),
        (in_machine("command: [sleep, infinity]"), "deadline"),
        (in_machine("image: other"), "--container_image"),
        (in_machine("resources: {limits: {nvidia.com/gpu: 8}}"), "--gpu_count"),
        (in_machine("env: [{name: HF_TOKEN, value: hunter2-hunter2}]"), "secretKeyRef"),
        (in_machine("env: [{name: PROXY, value: 'http://a:hunter2@b'}]"), "secretKeyRef"),
        (in_machine("env: [{name: THREADS, value: 8}]"), "in quotes"),
        ("metadata: {labels: {spot: true}}", "in quotes"),
        ("spec: {containers: [{name: main, env: []}]}", "call it 'machine'"),
        ("spec: {containers: [{env: []}]}", "needs a `name`"),
        ("spec: {tolerations: {key: a}}", "must be a list"),
        ("spec: {volumes: [{name: shm, $patch: delete}]}", "$patch"),
        ("spec: {template: {spec: {}}}", "a Job's"),
        ("tolerations: []", "tolerations"),
        ("", "neither"),
    ],
)
def test_a_patch_cannot_undo_what_a_run_relies_on(pkb, patch, cause):
    flags = ["--gpu_type=h100", f"--k8s_pod_patch={pkb.write('patch.yaml', patch)}"]
    message = pkb.refusal("--cloud=Kubernetes", *flags)
    assert cause in message
    assert "hunter2" not in message


KEYS = st.sampled_from(
    [
        "name",
        "containers",
        "initContainers",
        "volumes",
        "env",
        "value",
        "labels",
        "restartPolicy",
        "command",
        "tolerations",
        "volumeMounts",
        "mountPath",
        "resources",
        "limits",
        "affinity",
        "nodeSelector",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, 1, "machine", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(metadata=VALUES, spec=st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_patch_is_refused_or_keeps_the_labels_and_the_deadline(
    tmp_path_factory, metadata, spec
):
    machine = {"name": "machine", "image": "python", "command": ["wait", "60"]}
    ours = {"metadata": {"labels": {"name": "run"}}, "spec": {"containers": [machine]}}
    file = tmp_path_factory.getbasetemp() / "any-patch.json"
    file.write_text(json.dumps({"metadata": metadata, "spec": spec}))
    try:
        result = pod_patch.applied(ours, str(file))
    except errors.BadInput:
        return
    assert result["metadata"]["labels"]["name"] == "run"
    assert result["spec"]["containers"][0].items() >= machine.items()
