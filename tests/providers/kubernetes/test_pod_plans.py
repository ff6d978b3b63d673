"""The image and the folders that a pod is given, as a dry run shows them."""

import json

import pytest

from accelbench.benchmarks.gpu_tools import nccl_image
from accelbench.benchmarks.serving.engines import LLAMA_CPP, VLLM
from accelbench.providers.kubernetes import pod

PLAN = ("--cloud=Kubernetes", "--dry_run", "--format=json")
DEFAULT = "python:3.12-bookworm"
SERVING, H100S = "--benchmarks=llm_serving", ("--gpu_type=h100", "--gpu_count=8")
NAMES_IMAGES = """
    import logging
    from accelbench import runtimes

    def CheckPrerequisites(config):
        logging.getLogger("accelbench").warning("Said once.")
        for image in {images}:
            runtimes.check(config, image=image)
"""


def runs(pkb, *flags):
    return json.loads(pkb(*PLAN, *flags).stdout)["runs"]


def spec_of(run):
    return run["requests"][0]["body"]["spec"]["template"]["spec"]


def image_of(run):
    return spec_of(run)["containers"][0]["image"]


@pytest.mark.parametrize(
    ("flags", "image"),
    [
        (["--benchmarks=mlperf", *H100S], DEFAULT),
        (["--benchmarks=mlperf", "--container_base_image=base"], "base"),
        (["--benchmarks=mlperf", "--image=base", "--workload_python=python3"], "base"),
        (["--benchmarks=mlperf", "--image=base", "--container_image=mine"], "mine"),
        (["--benchmarks=cluster_boot", "--container_image=mine"], "mine"),
        ([SERVING], DEFAULT),
        ([SERVING, "--gpu_type=h100", "--image=base"], VLLM.builds["gpu"].image),
        ([SERVING, "--tpu_type=v6e-8"], VLLM.builds["tpu"].image),
        ([SERVING, *H100S, "--llm_serving_engine=llama.cpp"], LLAMA_CPP.builds["gpu"].image),
        ([SERVING, *H100S, "--container_image=mine"], "mine"),
        (["--benchmarks=nccl", *H100S], nccl_image.IMAGE),
        (["--benchmarks=nccl", "--gpu_type=v100", "--gpu_count=2"], nccl_image.BEFORE_TURING),
        (["--benchmarks=nccl", *H100S, "--image=base"], "base"),
    ],
)
def test_the_image_is_the_flags_or_the_benchmarks_or_the_default(pkb, flags, image):
    [run] = runs(pkb, *flags)
    assert image_of(run) == image
    assert ("initContainers" in spec_of(run)) == (image != DEFAULT)
    variables = {each["name"]: each.get("value") for each in spec_of(run)["containers"][0]["env"]}
    has_gpus = any(flag.startswith("--gpu_type") for flag in flags)
    assert variables.get("NVIDIA_VISIBLE_DEVICES") == (None if has_gpus else "void")


def test_only_runs_of_one_image_take_turns_in_a_pod(pkb):
    metrics = {"x": {"pattern": "(1)"}}
    files = [
        pkb.write(f"{name}.yaml", {"name": name, "command": "true", "metrics": metrics, **more})
        for name, more in {"a": {"image": "one"}, "b": {}, "c": {"image": "one"}}.items()
    ]
    modules = f"--benchmark_modules={','.join(map(str, files))}"
    found = runs(pkb, modules, "--benchmarks=a,b,c", "--reuse_machines", "--k8s_tools_image=")
    assert {run["benchmark"]: run["requests"] and image_of(run) for run in found} == {
        "a": "one",
        "b": DEFAULT,
        "c": [],
    }
    assert "initContainers" not in spec_of(found[0])


def test_a_modules_check_names_one_image_and_speaks_once(pkb):
    done = pkb(*PLAN, *pkb.module(NAMES_IMAGES.format(images=["own"])))
    assert image_of(json.loads(done.stdout)["runs"][0]) == "own"
    assert done.stderr.count("Said once.") == 1
    said = pkb.refusal(*PLAN, *pkb.module(NAMES_IMAGES.format(images=["own", "other"])))
    assert "needs both own and other, and a pod runs one image" in said


def test_a_claim_is_one_volume_however_often_it_is_mounted(pkb):
    claims = "--k8s_volume_claims=a:/data:ro,b:/in put:ro,a:/results", "--k8s_cache_claim=a"
    [run] = runs(pkb, "--benchmarks=mlperf", *claims, "--k8s_scratch_size=1Ti")
    [container] = spec_of(run)["containers"]
    volumes = {each.pop("name"): each for each in spec_of(run)["volumes"]}
    a, b = ({"persistentVolumeClaim": {"claimName": n, "readOnly": n == "b"}} for n in "ab")
    assert len(volumes) == 4
    assert {
        each["mountPath"]: (volumes[each["name"]], each.get("readOnly", False))
        for each in container["volumeMounts"]
    } == {
        "/dev/shm": ({"emptyDir": {"medium": "Memory"}}, False),
        "/accelbench/scratch": ({"emptyDir": {}}, False),
        "/accelbench/cache": (a, False),
        "/data": (a, True),
        "/results": (a, False),
        "/in put": (b, True),
    }
    assert container["resources"]["requests"] == {"ephemeral-storage": "1Ti"}


def test_checkpoints_that_would_go_with_the_pods_are_warned_of(pkb):
    flags = *PLAN, "--benchmarks=mlperf", "--checkpoint_dir=/results/a"
    assert "is deleted with the pods" in pkb(*flags, "--k8s_volume_claims=a:/res").stderr
    assert "deleted with" not in pkb(*flags, "--k8s_volume_claims=a:/results").stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--benchmarks=mlcube"], "needs Docker"),
        (["--mlperf_implementation=nvidia", "--gpu_type=a100", "--gpu_count=8"], "needs Docker"),
        (["--benchmarks=cluster_boot", "--cluster_boot_time_reboot"], "cannot go with"),
        (["--container_image=/shared/image.sqsh"], "a pod takes a name such as"),
        (["--k8s_volume_claims=a:data"], "expected CLAIM:/PATH"),
        (["--k8s_volume_claims=a:/data:rw"], "expected CLAIM:/PATH"),
        (["--k8s_volume_claims=a:/x/../accelbench"], "expected CLAIM:/PATH"),
        (["--k8s_volume_claims=a:/accelbench/cache"], "is taken"),
        (["--k8s_volume_claims=a:/data,b:/data/"], "cannot both be at /data"),
        (["--k8s_scratch_class=fast"], "needs a --k8s_scratch_size"),
        (["--scale=full", "--imagenet_data_dir=vm:/data"], "a new pod will not have it"),
        (["--from_checkpoint=/results/a"], "a new pod will not have it"),
        ([SERVING, "--llm_serving_model=vm:/model"], "a new pod will not have it"),
        (["--benchmarks=dlio", "--dlio_data_dir=gs://bucket"], "may not start gcsfuse"),
        (
            ["--k8s_volume_claims=a:/x,b:/x/y:ro", "--checkpoint_dir=/x/y/z"],
            "b, which is read-only",
        ),
    ],
)
def test_what_cannot_work_in_a_pod_is_refused_first(pkb, flags, cause):
    assert cause in pkb.refusal(*PLAN, "--benchmarks=mlperf", *flags)


@pytest.mark.parametrize(
    "start", ["", "docker.io/library/python@", "docker-pullable://a@", "cri://"]
)
def test_the_digest_is_read_as_each_container_runtime_writes_it(start):
    statuses = [{"name": pod.CONTAINER, "imageID": f"{start}sha256:1"}]
    statuses.append({"name": "sidecar", "imageID": "sha256:2"})
    containers = [{"name": "sidecar", "image": "proxy"}, {"name": pod.CONTAINER, "image": "mine"}]
    labels = pod.labels(
        {"spec": {"containers": containers}, "status": {"containerStatuses": statuses}}
    )
    assert labels == {"container_image": "mine", "container_image_id": "sha256:1"}
