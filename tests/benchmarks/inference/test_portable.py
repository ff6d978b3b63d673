"""mlperf_inference and mlperf_inference_cpu through the real command."""

import hashlib
import io
import json
import platform
import shutil

import pytest
from PIL import Image

from accelbench.benchmarks.inference import needs
from accelbench.packages import python_environment
from accelbench.workloads.data import tfrecord
from tests.lab import gpu_machine, inference, peers
from tests.lab.waiting import wait_until

LOCAL = ["--benchmarks=mlperf_inference", "--cloud=Local"]
CPU = ["--benchmarks=mlperf_inference_cpu", "--cloud=Local"]
_OFFICIAL_QSL_SEED = 2085463073848966840


def _small(scenario, seconds=0.5):
    return [
        f"--mlperf_inference_onnx={inference.graph('small')}",
        f"--mlperf_inference_scenarios={scenario}",
        f"--mlperf_inference_seconds={seconds}",
        "--mlperf_inference_threads=1",
    ]


def _logs(pkb):
    [folder] = pkb.run_folder.glob("*/loadgen_0")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "metric"),
    [([], "latency"), (["--mlperf_inference_scenarios=Offline"], "throughput")],
)
def test_a_real_model_from_the_hub_is_valid_with_no_other_flag(pkb, flags, metric):
    pkb(*LOCAL, *flags)

    [result] = pkb.samples(metric)
    labels = result["labels"]
    assert (labels["loadgen_result"], labels["weights"]) == ("VALID", "timm/resnet18.a1_in1k")
    assert (labels["model"], labels["scale"], labels["comparable"]) == ("resnet18", "mini", "False")
    assert labels["scenario"] == ("Offline" if flags else "SingleStream")
    for step in ("download_model", "preprocess", "build_engine", "run"):
        assert len(pkb.values(f"{step}_time")) == 1
    assert pkb.values("run_time")[0] > 10


@pytest.mark.parametrize(
    ("scenario", "metric", "key", "factor"),
    [
        ("SingleStream", "latency", "early_stopping_latency_ss", 1e-6),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("MultiStream", "latency", "early_stopping_latency_ms", 1e-6),
                ("Offline", "throughput", "result_samples_per_second", 1),
                ("Server", "throughput", "result_completed_samples_per_sec", 1),
            ]
        ),
    ],
)
def test_each_scenario_is_valid_and_gives_loadgens_figure(pkb, scenario, metric, key, factor):
    rate = ["--mlperf_inference_qps=5"] * (scenario == "SingleStream")
    done = pkb(*LOCAL, *_small(scenario), "--mlperf_inference_latency=100", *rate)

    assert ("qps has no effect" in done.stderr) == bool(rate)
    log = inference.logged(_logs(pkb))
    assert (log["effective_scenario"], log["result_validity"]) == (scenario, "VALID")
    assert log["effective_min_duration_ms"] == 500
    assert log["effective_qsl_rng_seed"] == _OFFICIAL_QSL_SEED
    assert pkb.values(metric) == [pytest.approx(log[key] * factor, rel=1e-4)]
    assert not pkb.values("throughput" if metric == "latency" else "latency")
    if scenario == "Server":  # The search went past the edge, and a longer run came after it.
        assert "0.025 s: INVALID" in done.stderr
        assert "0.5 s: VALID" in done.stderr


@pytest.mark.slow
def test_an_invalid_run_gives_its_reason_and_no_throughput(pkb):
    too_tight = ["--mlperf_inference_latency=0.001", "--mlperf_inference_qps=2000"]
    done = pkb(*CPU, *_small("Server"), *too_tight, status=1)

    assert "INVALID: its tail latency was over the bound" in done.stderr
    assert (pkb.values("valid"), pkb.values("throughput")) == ([0], [])


@pytest.mark.slow
def test_a_model_reaches_another_machine_and_a_dead_controller_is_rejoined(pkb, sshd):
    hosts = pkb.on_hosts(sshd.static_vm(), name="mlperf_inference")
    first = pkb.start("--benchmarks=mlperf_inference", hosts, *_small("SingleStream", 4))
    next(line for line in first.stderr if "Running SingleStream" in line)
    first.kill()
    first.communicate()

    done = pkb("resume", pkb.run_folder.name)

    assert len(pkb.values("latency")) == 1, done.stderr
    [download] = pkb.samples("download_model_time")
    assert download["labels"]["cached"] == "False"


def _detector(folder):
    folder.mkdir()
    path = shutil.copy(inference.graph("detector"), folder / "ssd_mobilenet_v1_12.onnx")
    return [
        f"--mlperf_inference_model_dir={folder}",
        f"--mlperf_inference_sha256={hashlib.sha256(path.read_bytes()).hexdigest()}",
    ]


def _coco(folder, boxes, *, unpainted=0):
    """Red on blue, in images that are not square, with ids that are not their positions."""
    (folder / "val2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    images, objects = [], []
    for number, (x, y, width, height) in enumerate(boxes):
        image, name = Image.new("RGB", (600, 300), "blue"), f"{700 - number:012}.jpg"
        if number >= unpainted:
            image.paste("red", (x, y, x + width, y + height))
        image.save(folder / "val2017" / name, quality=100, subsampling=0)
        images.append({"id": 700 - number, "file_name": name, "width": 600, "height": 300})
        found = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": 0}
        objects.append({"id": number + 1, "image_id": 700 - number, "category_id": 3, **found})
    truth = {"images": images, "annotations": objects, "categories": [{"id": 3, "name": "car"}]}
    (folder / "annotations/instances_val2017.json").write_text(json.dumps(truth))
    return f"--coco_data_dir={folder}"


_BOXES = [(40, 10, 200, 100), (300, 150, 280, 120), (0, 100, 100, 200), (200, 20, 60, 80)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "unpainted", "expected"),
    # With half of the objects found, precision is 1 at 51 of COCO's 101 levels of recall.
    [("Offline", 0, 100), ("MultiStream", 2, 100 * 51 / 101)],
)
def test_detections_are_scored_by_map(pkb, tmp_path, scenario, unpainted, expected):
    data = _coco(tmp_path / "coco", _BOXES, unpainted=unpainted)
    pkb(
        *CPU,
        *("--mlperf_inference_cpu_model=ssd-mobilenet", "--mlperf_inference_cpu_mode=accuracy"),
        *(f"--mlperf_inference_scenarios={scenario}", "--mlperf_inference_batch_size=3"),
        *(data, *_detector(tmp_path / "model")),
    )

    [result] = pkb.samples("mAP")
    assert result["value"] == pytest.approx(expected, abs=0.001)
    assert result["labels"]["not_comparable_reason"] == "a model of the user's"
    assert len(pkb.values("download_data_time")) == 1


@pytest.mark.slow
def test_full_scale_has_the_official_duration_and_counts(pkb, tmp_path):
    flags = [_coco(tmp_path / "coco", _BOXES), *_detector(tmp_path / "model"), "--scale=full"]
    flags += ["--mlperf_benchmark=ssd-mobilenet", "--mlperf_inference_scenarios=Offline"]
    pkb.start(*LOCAL, *flags, "--mlperf_inference_qps=1")

    def settings():
        paths = pkb.temp_dir.glob("runs/*/*/*.machine/**/loadgen_0/mlperf_log_detail.txt")
        logs = (inference.logged(path.parent) for path in paths)
        return next((log for log in logs if "effective_min_sample_count" in log), None)

    wait_until(settings, seconds=120)
    assert settings()["effective_min_duration_ms"] == 600_000
    assert settings()["effective_samples_per_query"] == 24_576


def _imagenet(folder):
    """The last photograph is given a wrong label."""
    folder.mkdir()
    photographs = list(peers.photographs().items())
    photographs[-1] = photographs[-1][0], (photographs[-1][1] + 500) % 1000
    with (folder / "validation-00000-of-00001").open("wb") as file:
        for path, label in photographs:
            Image.open(path).convert("RGB").save(content := io.BytesIO(), "JPEG", quality=95)
            features = {"image/encoded": content.getvalue(), "image/class/label": label + 1}
            tfrecord.write(file, tfrecord.encode(features))
    return [label for _, label in photographs]


@pytest.mark.slow
def test_resnet50_recognises_real_photographs(pkb, tmp_path):
    labels = _imagenet(tmp_path / "imagenet")
    (tmp_path / "model.safetensors").symlink_to(peers.RESNET50_WEIGHTS)
    pkb(
        *(*LOCAL, "--scale=full", "--mlperf_inference_mode=accuracy"),
        f"--imagenet_data_dir={tmp_path / 'imagenet'}",
        f"--mlperf_inference_model_dir={tmp_path / 'model.safetensors'}",
    )

    answers = json.loads((_logs(pkb) / "mlperf_log_accuracy.json").read_text())
    classes = {a["qsl_idx"]: memoryview(bytes.fromhex(a["data"])).cast("f")[0] for a in answers}
    right = sum(classes[index] == label for index, label in enumerate(labels))
    [result] = pkb.samples("accuracy")
    assert 17 <= right <= 19
    assert result["value"] == 100 * right / 20
    assert result["labels"]["not_comparable_reason"] == "only a part of imagenet_val"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--mlperf_benchmark=bert"], "no model 'bert'"),
        (["--mlperf_implementation=amd"], "has ours and nvidia, not 'amd'"),
        (["--mlperf_inference_version=v1.0"], "does not apply to --mlperf_implementation=ours"),
        (["--mlperf_inference_onnx=absent.onnx"], "absent.onnx: No such file"),
        (["--mlperf_inference_onnx=x", "--mlperf_inference_mode=accuracy"], "performance only"),
        (["--mlperf_inference_model_dir=."], "has no model.safetensors"),
        (["--mlperf_inference_mode=accuracy"], "--imagenet_data_dir"),
        (["--benchmarks=mlperf_inference_cpu", "--mlperf_inference_cpu_backend=tf"], "onnxruntime"),
    ],
)
def test_bad_input_is_refused_before_any_machine(pkb, flags, cause):
    assert cause in pkb.refusal(*LOCAL, *flags)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (["--machine_type=n1-standard-8", "--gpu_type=v100", "--gpu_count=1"], "the v100 is older"),
        (["--cloud=AWS", "--machine_type=p3.2xlarge"], "the v100 is older"),
        (["--cloud=AWS", "--machine_type=p6-b200.48xlarge"], "no CUDA kernels for the b200"),
    ],
)
def test_a_gpu_that_onnx_runtime_has_no_kernels_for_is_not_rented(pkb, machine, cause):
    flags = ["--benchmarks=mlperf_inference", "--project=my-project", "--dry_run", *machine]
    assert cause in pkb.refusal(*flags)


@pytest.mark.parametrize(
    ("architecture", "provider", "working", "failing"),
    [
        ("x86_64", "cuda", [7.5, 8.0, 8.6, 8.9, 9.0, 12.0, 12.1], [7.0, 10.0, 10.3, 13.0]),
        ("aarch64", "cuda", [9.0, 10.0, 10.3, 12.1], [7.5, 8.0]),
        ("x86_64", "tensorrt", [7.5, 10.0], [7.0]),
    ],
)
def test_the_gpus_that_the_pinned_wheels_run_on(architecture, provider, working, failing):
    pins = python_environment.requirements("inference", "cuda").read_text()
    assert "onnxruntime-gpu==1.32.0" in pins, "look up the new wheels' kernels"
    refused = [c for c in working + failing if needs.why_not("GPU", architecture, c, provider)]
    assert refused == failing


def test_such_a_gpu_of_the_users_own_is_refused_before_anything_is_built(pkb, host):
    gpu_machine.put_driver(host, gpu_machine.DRIVER)
    host.run("touch /dev/nvidia0")
    gpu_machine.set_gpus(host, {"all": {"name": "NVIDIA B300", "compute_cap": "10.3"}})
    on_host = pkb.on_hosts(host.static_vm() | {"install_packages": False}, name="mlperf_inference")
    said = pkb("--benchmarks=mlperf_inference", on_host, status=1).stderr
    assert "no CUDA kernels for the NVIDIA B300" in said
    assert "Building" not in said


def test_it_runs_in_the_users_python(pkb):
    done = pkb(*LOCAL, *_small("SingleStream"), f"--workload_python={inference.python()}")
    [result] = pkb.samples("latency")
    assert result["labels"]["python_version"] == platform.python_version()
    assert "opencv_version" not in result["labels"]
    assert "Building" not in done.stderr


@pytest.mark.slow
def test_a_gpu_provider_fails_without_a_gpu(pkb):
    done = pkb(*LOCAL, "--mlperf_inference_provider=cuda", status=1)

    assert "The provider cuda needs an NVIDIA GPU" in done.stderr
    assert not pkb.values("latency")
