"""Every shipped benchmark that needs no root or Docker, on pods. Only GPUs are stood in for."""

import json
import shutil
import subprocess
import sys

import pytest

from accelbench.benchmarks.gpu_tools import nccl_image
from accelbench.benchmarks.serving.engines import VLLM
from accelbench.packages import python_environment
from tests.benchmarks.gpu_tools import test_cuda_samples, test_nccl
from tests.benchmarks.gpu_tools.test_nccl import built  # noqa: F401
from tests.benchmarks.inference import test_nvidia_on_hosts as harness
from tests.benchmarks.serving.test_server import FEW
from tests.lab import (
    apt,
    caches,
    conda,
    dlio,
    gpu_machine,
    hub,
    inference,
    libcuda,
    llama_cpp,
    llm_engine,
    pnetcdf,
    require_programs,
)
from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.image import DEBS, MPIS
from tests.lab.waiting import wait_until
from tests.providers.kubernetes.test_pods import OFFLINE, assert_cluster_never_saw

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

DEFAULT_IMAGE = "python:3.12-bookworm"


@pytest.fixture
def pods(kubernetes, tmp_path_factory):
    """The flags for a cluster of two nodes, with a cache that all these tests share."""
    kubernetes.add_nodes(2)
    kubernetes.add_claim("cache", caches.common_folder(tmp_path_factory, "kept-for-pods"))
    return [*kubernetes.flags, "--k8s_cache_claim=cache"]


def gpu_pods(kubernetes, state=None, then=lambda pod: None):
    def equip(pod):
        gpu_machine.lend_gpus(pod, 2, state)
        then(pod)

    labels = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
    kubernetes.add_nodes(2, labels=labels, resources={"nvidia.com/gpu": 2})
    kubernetes.kubelet.on_start = equip
    return [*kubernetes.flags, "--gpu_type=h100", "--gpu_count=2"]


def test_mlperf_trains_to_its_target_on_two_pods(pkb, kubernetes, pods):
    results = kubernetes.add_claim("results")
    saved = "--k8s_volume_claims=results:/results", "--checkpoint_dir=/results", "--keep_checkpoint"
    pkb("--benchmarks=mlperf", *pods, "--num_vms=2", OFFLINE, *saved)
    [result] = pkb.samples("time_to_train")
    expected = {"cloud": "Kubernetes", "device_count": "2", "container_image": DEFAULT_IMAGE}
    assert result["labels"].items() >= expected.items()
    assert pkb.values("eval_accuracy")[-1] >= 0.95
    assert pkb.values("compliant") == [1]
    assert list(results.glob("accelbench-*/*/_CHECKPOINT_METADATA"))


def test_llm_serving_installs_llama_cpp_and_serves_a_model_from_a_claim(pkb, kubernetes, tmp_path):
    llama_cpp.need()
    kubernetes.add_node()
    kubernetes.add_claim("models", llama_cpp.gguf().parent)
    # In place of conda-forge, the pod has the packages that `make peers` fetched.
    packages = llama_cpp.CACHE / "accelbench/micromamba/pkgs"
    subprocess.run(["cp", "-al", packages, tmp_path / "packages"], check=True)
    offline = {"MAMBA_OFFLINE": "true", "CONDA_PKGS_DIRS": "/packages"}
    kubernetes.add_image(DEFAULT_IMAGE, env=offline, shared={"/packages": tmp_path / "packages"})
    pkb(
        *("--benchmarks=llm_serving", *kubernetes.flags, OFFLINE, "--llm_serving_requests=4"),
        *("--k8s_volume_claims=models:/models:ro", "--llm_serving_model=vm:/models/model.gguf"),
    )
    assert pkb.values("valid") == [1, 1]
    assert pkb.values("known_answers")[0] >= 75
    assert {each["labels"]["engine"] for each in pkb.samples("output_throughput")} == {"llama.cpp"}


def test_llm_serving_on_gpus_takes_the_engines_image_and_keeps_the_token(
    pkb, kubernetes, tmp_path, monkeypatch
):
    """The image has no Python, so the client's environment is built on the one that is lent."""
    engine = {"/usr/local/bin": llm_engine.write(tmp_path / "engine")}
    image = kubernetes.add_image(VLLM.builds["gpu"].image, shared=engine, has_python=False, user=7)
    on_gpus = gpu_pods(kubernetes, {"processes": [["0", "4194303", "[Not Found]"]]})
    with hub.Hub(CONTROLLER_ADDRESS) as models:
        models.push("team/tiny", hub.model(), access="gated")
        monkeypatch.setenv("HF_ENDPOINT", models.url)
        monkeypatch.setenv("HF_TOKEN", hub.MEMBER)
        pkb(*FEW, *on_gpus, OFFLINE, "--llm_serving_model=team/tiny", "--telemetry_seconds=0.2")
    [result] = pkb.samples("output_throughput")
    expected = {"engine": "vllm", "tensor_parallelism": "2", "container_image": image}
    expected["nvidia_driver_version"] = gpu_machine.DRIVER
    assert result["labels"].items() >= expected.items()
    assert pkb.values("gpu_utilization")
    assert models.downloads
    assert_cluster_never_saw(kubernetes, hub.MEMBER)


def test_nccl_starts_open_mpi_across_two_pods_in_nvidias_image(pkb, kubernetes, built):  # noqa: F811
    folders = {"/opt/mpi": MPIS, "/opt/nccl-tests/build": built / "openmpi"}
    kubernetes.add_image(nccl_image.IMAGE, shared=folders)
    pkb(*test_nccl.ONCE, *gpu_pods(kubernetes), "--num_vms=2", f"--workload_wheels={built}")
    [result] = pkb.samples("avg_busbw")
    first, second, third, fourth = (place.split()[0] for place in test_nccl.places(result))
    assert first == second != third == fourth
    assert result["labels"]["container_image"] == nccl_image.IMAGE


@pytest.mark.long
def test_training_goes_on_from_a_claim_after_an_eviction(pkb, kubernetes, pods):
    results = kubernetes.add_claim("results")
    saved = "--k8s_volume_claims=results:/results", "--checkpoint_dir=/results"
    often = "--checkpoint_minutes=0.01", "--retries=1"
    process = pkb.start("--benchmarks=mlperf", *pods, OFFLINE, *saved, *often)
    wait_until(lambda: list(results.glob("accelbench-*/*[0-9]/_CHECKPOINT_METADATA")), 400)
    kubernetes.running_pods()[0].evict()
    pkb.finish(process)
    assert int(pkb.samples("eval_accuracy")[-1]["labels"]["resumed_from_step"]) > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "machines", "metric"),
    [
        ("cluster_boot", 2, "Cluster Boot Time"),
        ("mlperf_multiworkers", 2, "time_to_train"),
        ("mnist", 1, "Accuracy"),
        ("resnet", 1, "Top 1 Accuracy"),
        ("tensor2tensor", 1, "BLEU"),
        ("accelerator_check", 2, "max_bus_bandwidth"),
    ],
)
def test_with_no_flag_of_its_own(pkb, pods, name, machines, metric):
    pkb(f"--benchmarks={name}", *pods, f"--num_vms={machines}", OFFLINE)
    assert pkb.values(metric)[-1] > 0


@pytest.mark.long
def test_the_cuda_tools(pkb, kubernetes):
    def add_cuda(pod):
        libcuda.build(pod.path("/usr/local/nvidia/lib64"))
        apt.put(pod, "/usr/local/bin/deviceQuery", test_cuda_samples.QUERY)

    names = "--benchmarks=device_query,gpu_pcie_bandwidth", "--gpu_pcie_bandwidth_iterations=1"
    pkb(*names, *gpu_pods(kubernetes, then=add_cuda), "--reuse_machines")
    assert pkb.values("device_count") == [2]
    assert pkb.values("Host to device bandwidth, mean")[0] >= 20e3
    assert len(kubernetes.pods) == 1


@pytest.mark.long
def test_dlio_reads_a_claim_from_two_pods(pkb, kubernetes, pods):
    dlio.need()
    storage = kubernetes.add_claim("storage")
    place = "--k8s_volume_claims=storage:/mnt/storage", "--dlio_data_dir=/mnt/storage"
    pkb("--benchmarks=dlio", *pods, "--num_vms=2", f"--workload_wheels={dlio.WHEELS}", *place)
    [result] = pkb.samples("throughput")
    assert result["labels"].items() >= {"shared_storage": "True", "caches_cleared": "False"}.items()
    ranks = [json.loads(path.read_text()) for path in pkb.run_folder.rglob("?_output.json")]
    assert len({rank["hostname"] for rank in ranks}) == 2
    assert not list(storage.iterdir())


@pytest.mark.long
def test_pnetcdf_mnist_on_two_pods(pkb, kubernetes, pods):
    pnetcdf.need()
    shared = {"/srv/conda": pnetcdf.MIRROR, "/srv/debian": DEBS}
    files = {"/etc/apt/sources.list": "deb [trusted=yes] file:/srv/debian ./\n"}
    files["/root/.condarc"] = "channel_alias: file:///srv/conda\n"
    kubernetes.add_image(DEFAULT_IMAGE, shared=shared, files=files)
    pkb("--benchmarks=pnetcdf_mnist", *pods, "--num_vms=2", f"--workload_wheels={pnetcdf.WHEELS}")
    assert pkb.values("Accuracy")[-1] >= 95


@pytest.mark.long
def test_nvidias_harness_runs_from_its_copy_with_no_mount(pkb, kubernetes, corpus, tmp_path):
    shutil.copytree(harness.STAND_IN, tmp_path / "layer/work")
    files = {"/work/build/harness/built": "", "/in-the-image": ""}
    files["/work/configs/ssd-mobilenet/SingleStream/config.json"] = '{"A10x1": {}}'
    (tmp_path / "layer/usr/bin").mkdir(parents=True)
    shutil.copy(shutil.which("make"), tmp_path / "layer/usr/bin")
    image = kubernetes.add_image(
        "team/harness",
        layers=[tmp_path / "layer"],
        files=files,
        env={"NVIDIA_VISIBLE_DEVICES": "all"},
    )
    scratch = kubernetes.add_claim("scratch")
    replay = corpus / "inference/v1.0" / harness.REPLAYS["SingleStream"]
    shutil.copytree(replay, scratch / "lab/SingleStream")
    (scratch / "lab/state.json").write_text('{"pci_id": "249C", "count": 2}')
    *cluster, _, count = gpu_pods(kubernetes, {"all": harness.LAPTOP})
    pkb(
        *(*harness.NVIDIA, harness.SSD, *cluster, count, f"--container_image={image}"),
        "--k8s_volume_claims=scratch:/scratch",
        "--mlperf_inference_scratch_path=/scratch",
    )
    assert pkb.samples("latency")[0]["labels"]["total_gpus"] == "2"


def wheels_of(workloads, python, tmp_path_factory):
    """Pods reach no index, so this is for a fixture that comes before the lab is entered."""
    folder = tmp_path_factory.mktemp("wheels")
    fetch = [python, "-m", "pip", "wheel", "--quiet", "--no-deps", f"--wheel-dir={folder}"]
    for name in workloads:
        subprocess.run([*fetch, "-r", python_environment.requirements(name, "cpu")], check=True)
    return f"--workload_wheels={folder}"


@pytest.fixture(scope="module")
def for_inference(tmp_path_factory):
    graph = f"--mlperf_inference_onnx={inference.graph('small')}"
    return graph, wheels_of(["inference", "data"], sys.executable, tmp_path_factory)


@pytest.fixture(scope="module")
def for_torchtitan(tmp_path_factory):
    return wheels_of(["titan"], sys.executable, tmp_path_factory)


@pytest.fixture(scope="module")
def for_maxtext(tmp_path_factory):
    """With the Python 3.12 that the real default image has."""
    require_programs("micromamba")
    conda.create(prefix := tmp_path_factory.mktemp("python") / "3.12", "python=3.12", "pip")
    return prefix, wheels_of(["maxtext"], prefix / "bin/python", tmp_path_factory)


@pytest.mark.long
@pytest.mark.parametrize("name", ["mlperf_inference", "mlperf_inference_cpu"])
def test_inference(for_inference, pkb, pods, name):
    brief = "--mlperf_inference_scenarios=Offline", "--mlperf_inference_seconds=0.5"
    pkb(f"--benchmarks={name}", *pods, *for_inference, *brief)
    assert pkb.samples("throughput")[0]["labels"]["loadgen_result"] == "VALID"


@pytest.mark.long
def test_torchtitan_under_torchrun_on_two_pods(for_torchtitan, pkb, pods):
    pkb("--benchmarks=torchtitan", *pods, for_torchtitan, "--num_vms=2", "--torchtitan_steps=15")
    assert pkb.samples("tokens_per_second")[0]["labels"]["train_batch_size"] == "2"


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_maxtext(for_maxtext, pkb, kubernetes, pods):
    python, wheels = for_maxtext
    path = {"PATH": f"/usr/bin:/usr/sbin:{python}/bin"}
    kubernetes.add_image(DEFAULT_IMAGE, shared={str(python): python}, env=path)
    pkb("--benchmarks=maxtext", *pods, wheels, "--maxtext_steps=10")
    assert pkb.values("tokens_per_second")[0] > 0
