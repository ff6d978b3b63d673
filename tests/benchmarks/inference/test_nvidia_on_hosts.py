"""NVIDIA's harness on a throw-away host, from images whose targets replay published logs."""

import json
import re
import shutil

import pytest

from tests.benchmarks.inference.test_nvidia import NVIDIA
from tests.benchmarks.test_vendors import OWN, commit, lend_git
from tests.driver import ROOT, Pkb, read_json_lines
from tests.lab import apt, enroot, gpu_machine
from tests.mlperf import logs

pytestmark = pytest.mark.slow

STAND_IN = ROOT / "tests/lab/stand_ins/inference_harness"
SCRATCH = "/home/bench/scratch"
REPLAYS = {
    "SingleStream": "nvidia-a10x1-trt-ssd-mobilenet-singlestream",
    "Offline": "nvidia-a100-pciex1-trt-ssd-mobilenet-offline",
    "Server": "nvidia-dgx-a100-a100-sxm-80gbx8-t-resnet50-server",
    "INVALID": "dellemc-xe8545-7713-a100-sxm4-40gb-bert-99-server-test01",
}
LAPTOP = {
    "name": "NVIDIA GeForce RTX 3080 Laptop GPU",
    "pci.device_id": "0x249C10DE",
    "compute_cap": "8.6",
    "memory.total": "16384 MiB",
    "mig.mode.current": "[N/A]",
}
SSD = "--mlperf_benchmark=ssd-mobilenet"
DATA_STEPS = ["download_model", "download_data", "preprocess_data"]


class Machine:
    def __init__(self, host, folder, corpus):
        self.host, self._folder, self._runs = host, folder, 0
        gpu_machine.equip(host, gpus=2, has_driver=True)
        gpu_machine.set_gpus(host, {"all": LAPTOP})
        for name, case in REPLAYS.items():
            shutil.copytree(corpus / "inference/v1.0" / case, host.path(f"{SCRATCH}/lab/{name}"))
        self.arrange()
        host.run(f"chown -R bench {SCRATCH}; chmod -R u+w {SCRATCH}")

    def arrange(self, **state):
        state = {"pci_id": "249C", "count": 2, "serves": 270_000} | state
        self.host.path(f"{SCRATCH}/lab/state.json").write_text(json.dumps(state))

    def build(self, name, files):
        """An image with the harness built in /work, as its user would bring."""
        shutil.copytree(STAND_IN, self.host.path(f"/srv/{name}/work"))
        shutil.copy(shutil.which("make"), self.host.path(f"/srv/{name}"))
        for path, text in (files | {"build/harness/built": ""}).items():
            apt.put(self.host, f"/srv/{name}/work/{path}", text)
        lines = ["COPY make /usr/bin/", "COPY work /work", "RUN sed -i /^bench:/d /etc/passwd"]
        dockerfile = "\n".join([f"FROM {gpu_machine.BASE_IMAGE}", *lines])
        apt.put(self.host, f"/srv/{name}/Dockerfile", dockerfile)
        self.host.run(f"docker build --network=host --tag={name} /srv/{name}")
        return [f"--container_image={name}"]

    def run(self, *flags, status=0):
        """Returns the driver, with what the command `said` and the harness's `calls`."""
        self._runs += 1
        pkb, calls = Pkb(self._folder / f"run{self._runs}"), self.host.path(f"{SCRATCH}/lab/calls")
        calls.unlink(missing_ok=True)
        place = pkb.on_hosts(self.host.static_vm(), name="mlperf_inference")
        process = pkb.start(*NVIDIA, place, f"--mlperf_inference_scratch_path={SCRATCH}", *flags)
        try:
            _, pkb.said = process.communicate(timeout=400)
        finally:
            pkb.stop_all()
        gpu_machine.skip_if_docker_did_not_start(pkb.said)
        assert process.returncode == status, pkb.said
        pkb.calls = read_json_lines(calls) if calls.exists() else []
        pkb.actions = [call["action"] for call in pkb.calls]
        return pkb

    def logged(self, scenario, pattern, name="mlperf_log_summary.txt"):
        text = self.host.path(f"{SCRATCH}/lab/{scenario}/{name}").read_text()
        return float(re.search(pattern, text)[1])


@pytest.fixture
def machine(host, tmp_path, corpus):
    return Machine(host, tmp_path, corpus)


def test_refusals_come_before_any_installation(machine):
    def refusal(state, *flags):
        gpu_machine.set_gpus(machine.host, state)
        return machine.run(*flags, "--container_image=harness", status=1).said

    assert "H100 80GB HBM3 has compute capability 9.0" in refusal({}, SSD)
    assert "GPUs of one kind" in refusal({"1": LAPTOP}, SSD)
    assert "of the 2 that" in refusal({}, SSD, "--mlperf_inference_gpus=0,2")
    assert f"Put it at {SCRATCH}/data/imagenet" in refusal({}, "--mlperf_benchmark=resnet")
    assert not machine.host.run("type -P docker git || true")


def test_in_docker(machine, tmp_path):
    """One test, since an engine takes a while to install and each run builds on the last."""
    gpu_machine.provide_base_image(machine.host)
    (tmp_path / "raw/data/imagenet").mkdir(parents=True)
    (tmp_path / "raw/data/imagenet/1.JPEG").write_text("a picture")
    with_data = ["--mlperf_benchmark=resnet", f"--mlperf_data_dir={tmp_path}/raw"]
    said = machine.run(*with_data, f"--container_image={gpu_machine.BASE_IMAGE}", status=1).said
    assert "/work of lab-python holds no built harness. Build it as closed/NVIDIA/README" in said
    assert not machine.host.run("find /home -name 1.JPEG")
    settings = json.dumps({"T4x1": {}, "A10x1": {}})
    tests = ("ssd-mobilenet/SingleStream", "ssd-mobilenet/Offline", "resnet50/Server")
    v1 = machine.build("v1", {f"configs/{t}/config.json": settings for t in tests})
    laptop = [*v1, SSD, "--mlperf_inference_gpus=1"]

    machine.arrange(fails="preprocess_data")
    broken = machine.run(*laptop, status=1)
    assert broken.actions == DATA_STEPS, broken.said
    assert re.search(r"`make preprocess_data` failed.*\n +truncated archive", broken.said)

    machine.arrange()
    first = machine.run(*laptop)
    assert first.actions == [*DATA_STEPS, "generate_engines", "run_harness"]
    assert {call["gpus"][:12] for call in first.calls} == {"GPU-00000001"}
    [latency] = first.samples("latency")
    nanoseconds = machine.logged("SingleStream", r"90th percentile latency \(ns\) : (\d+)")
    assert latency["value"] == pytest.approx(nanoseconds / 1e6)
    expected = {"harness_system": "registered", "settings_from": "A10x1", "comparable": "False"}
    assert latency["labels"].items() >= expected.items()
    assert "RTX 3080 Laptop" in latency["labels"]["not_comparable_reason"]
    assert first.samples("build_engine_time")[0]["labels"]["cached"] == "False"

    profile = machine.host.path("/home/bench/.bashrc")
    profile.write_text("export CUDA_VISIBLE_DEVICES=1\n")
    again = machine.run(*v1, SSD, "--mlperf_inference_mode=accuracy")
    profile.write_text("")
    assert again.calls[0]["gpus"] == first.calls[0]["gpus"]
    assert again.actions == ["run_harness"]
    assert again.values("mAP") == [machine.logged("SingleStream", r"mAP=(.*)%", "accuracy.txt")]
    for step in ("download_data", "preprocess", "build_engine"):
        assert again.samples(f"{step}_time")[0]["labels"]["cached"] == "True"

    machine.host.run("mkdir -p /srv/raw/data/imagenet; touch /srv/raw/data/imagenet/1.JPEG")
    resnet = [*v1, "--mlperf_benchmark=resnet", "--mlperf_inference_version=v1.0"]
    resnet.append("--mlperf_data_dir=vm:/srv/raw")
    served = machine.run(*resnet)
    *trials, last = served.calls[4:]
    assert all(trial["fast"] for trial in trials)
    assert (last["fast"], last["gpus"]) == (False, "all")
    assert 270_000 / 1.02 <= last["server_target_qps"] <= 270_000
    assert served.values("throughput") == [machine.logged("Server", r"per second : (.*)")]

    overrun = machine.run(*resnet, "--mlperf_inference_qps=300000", status=1)
    assert (overrun.values("valid"), overrun.values("throughput")) == ([0], [])
    assert "INVALID" in overrun.said

    gpu_machine.set_gpus(machine.host, {})
    config = "configs/B200-SXM-180GBx8/Offline/stable-diffusion-xl.py"
    v5 = machine.build("v5", {config: "EXPORTS = {}\n", "VERSION": "v5.1"})
    said = machine.run(*v5, "--mlperf_benchmark=bert", status=1).said
    assert "holds the harness v5.1, not v3.0" in said
    sdxl = ["--mlperf_benchmark=stable-diffusion-xl", "--mlperf_inference_scenarios=Offline"]
    offline = machine.run(*v5, *sdxl)
    rate, (trial, last) = machine.logged("Offline", r"per second: (.*)"), offline.calls[-2:]
    assert (trial["test_run"], last["test_run"]) == (True, False)
    assert last["offline_expected_qps"] == pytest.approx(rate * 1.05)
    assert offline.values("throughput") == [rate]

    assert not machine.host.run("docker ps --all --quiet; find /home -path '*/build/logs/*'")


def test_the_harness_and_a_submission_run_in_enroot(pkb, cluster, corpus):
    home, image = cluster.home, "--container_image=/home/bench/image.sqsh"
    files = home / "image.sqsh.files"
    shutil.copytree(STAND_IN, files / "work")
    for folder in ("usr/bin", "work/build/harness", "work/configs/ssd-mobilenet/SingleStream"):
        (files / folder).mkdir(parents=True)
    shutil.copy(shutil.which("make"), files / "usr/bin")
    (files / "work/configs/ssd-mobilenet/SingleStream/config.json").write_text('{"A10x1": {}}')
    enroot.write_image(home / "image.sqsh")
    replay = corpus / "inference/v1.0" / REPLAYS["SingleStream"]
    shutil.copytree(replay, home / "scratch/lab/SingleStream")
    (home / "scratch/lab/state.json").write_text('{"pci_id": "249C", "count": 2}')
    logs.save(pkb.folder / "log", logs.training())
    pinned = commit(home / "code", {"log": (pkb.folder / "log").read_text()})
    cluster.login.run("chown -R bench /home/bench/scratch /home/bench/code")
    for node in cluster.nodes:
        enroot.install(node)
        lend_git(node)
        gpu_machine.equip(node, gpus=2, has_driver=True)
        gpu_machine.set_gpus(node, {"all": LAPTOP})

    scratch = f"--mlperf_inference_scratch_path={SCRATCH}"
    pkb(*NVIDIA, SSD, *cluster.flags, "--gpu_count=2", image, scratch)
    [latency] = pkb.samples("latency")
    assert latency["labels"].items() >= {"enroot_version": "4.1.2", "total_gpus": "2"}.items()

    entry = {"benchmark": "resnet", "round": "v2.0", "accelerator": "none", "image": "replaced"}
    entry |= {"repository": "/home/bench/code", "commit": pinned}
    training = Pkb(pkb.folder / "training")
    training.write("own.yaml", {"submissions": [entry | {"command": "cat /in-the-image log"}]})
    training(*OWN, *cluster.flags, image)
    assert training.values("time_to_train") == [600]
    used = [node for node in cluster.nodes if node.path("/tmp/containers").exists()]
    assert {node.run("ls /tmp/containers") for node in used} == {""}
