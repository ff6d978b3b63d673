"""vLLM's pinned images on rented GPUs and TPUs. The chips and the engine are stood in for."""

import pytest

from tests.lab import apt, gpu_machine, hub, llm_engine
from tests.lab.image import WHEELS

pytestmark = pytest.mark.usefixtures("nothing_is_left")
# The chips take a privileged container, which the lab's hosts cannot start.
WITHOUT_PRIVILEGE = """#!/bin/bash
[[ $1 != run || " $* " = *" --privileged "* ]] || { echo "No TPU was found." >&2; exit 1; }
for word; do shift; [ "$word" = --privileged ] || set -- "$@" "$word"; done
exec /usr/bin/docker "$@"
"""


def serve(pkb, *flags):
    model = hub.write(pkb.folder / "tiny", hub.model(max_position_embeddings=4096))
    load = (
        "--llm_serving_output_tokens=6",
        "--llm_serving_concurrency=2",
        "--llm_serving_requests=6",
    )
    ours = "--benchmarks=llm_serving", f"--llm_serving_model={model}", f"--workload_wheels={WHEELS}"
    pkb(*ours, *load, *flags)
    [start], [sample] = llm_engine.starts(pkb.run_folder), pkb.samples("output_throughput")
    assert (start["name"], start["host"], start["caches"]) == ("vllm", "127.0.0.1", False)
    assert (start["context"], start["streams"]) == (1024 + 6 + 128, 2)
    assert (
        sample["labels"]["tensor_parallelism"] == sample["labels"]["chips"] == str(start["devices"])
    )
    assert pkb.values("output_throughput_per_chip") == [
        pytest.approx(sample["value"] / start["devices"])
    ]
    assert pkb.values("cost_per_million_output_tokens")[0] > 0
    return start, sample["labels"]


@pytest.mark.slow
def test_on_gpus_vllm_is_the_default_and_takes_them_all(pkb, gcp):
    def on_boot(host, machine):
        gpu_machine.equip(host, gpus=2, has_driver=True)
        llm_engine.provide_images(host)

    gcp.on_boot = on_boot
    start, labels = serve(pkb, "--machine_type=a2-highgpu-2g", "--gpu_health_check=fail")
    assert start["devices"] == 2
    assert labels["container_image"] == "vllm/vllm-openai:v0.27.1"


@pytest.mark.long
def test_on_a_tpu_it_has_an_image_of_its_own(pkb, gcp):
    def on_boot(host, machine):
        llm_engine.provide_images(host)
        apt.put(host, "/usr/local/bin/docker", WITHOUT_PRIVILEGE)

    gcp.on_boot = on_boot
    start, labels = serve(pkb, "--tpu_type=v6e-4")
    assert start["devices"] == 4
    assert labels["container_image"] == "vllm/vllm-tpu:v0.27.0"
