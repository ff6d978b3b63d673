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
TWO_GPUS = "--machine_type=a2-highgpu-2g", "--gpu_health_check=fail"
_ASK_FOR_USERS = "nvidia-smi --query-compute-apps=process_name --format=csv,noheader"


@pytest.fixture
def hosts(gcp):
    """Those that have booted. Their nvidia-smi lists an engine that runs."""
    booted = []

    def on_boot(host, machine):
        gpu_machine.equip(host, gpus=2, has_driver=True)
        gpu_machine.set_gpus(host, {"scripts": ["/usr/local/bin/vllm", "/usr/local/bin/sglang"]})
        llm_engine.provide_images(host)
        booted.append(host)

    gcp.on_boot = on_boot
    return booted


def flags_for(pkb):
    model = hub.write(pkb.folder / "tiny", hub.model(max_position_embeddings=4096))
    load = (
        "--llm_serving_output_tokens=6",
        "--llm_serving_concurrency=2",
        "--llm_serving_requests=6",
        *("--llm_serving_ttft_limit_ms=600000", "--llm_serving_tpot_limit_ms=600000"),
    )
    ours = "--benchmarks=llm_serving", f"--llm_serving_model={model}", f"--workload_wheels={WHEELS}"
    return *ours, *load


def served(pkb):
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
def test_on_gpus_vllm_takes_them_all_and_is_known_as_ours_by_a_later_stage(pkb, hosts):
    pkb(*flags_for(pkb), *TWO_GPUS, "--run_stage=provision,prepare")
    assert "vllm" in hosts[0].run(_ASK_FOR_USERS)
    pkb("--run_stage=run,cleanup,teardown")
    start, labels = served(pkb)
    assert start["devices"] == 2
    assert labels["container_image"] == "vllm/vllm-openai:v0.27.1"
    [throughput] = pkb.values("best_output_throughput")
    assert pkb.values("joules_per_token") == [pytest.approx(2 * 400 / throughput)]


@pytest.mark.long
def test_two_engines_take_turns_on_one_machine(pkb, hosts):
    engines = {"engines": {"llm_serving_engine": ["vllm", "sglang"]}}
    race = {"llm_serving": {"flag_matrix": "engines", "flag_matrix_defs": engines}}
    config = f"--benchmark_config_file={pkb.write('race.yaml', race)}"
    pkb(*flags_for(pkb), *TWO_GPUS, config, "--reuse_machines")
    assert len(hosts) == 1
    labels = [each["labels"] for each in pkb.samples("best_output_throughput")]
    assert [(each["engine"], each["container_image"].split("/")[0]) for each in labels] == [
        ("vllm", "vllm"),
        ("sglang", "lmsysorg"),
    ]


@pytest.mark.long
def test_on_a_tpu_it_has_an_image_of_its_own(pkb, gcp):
    def on_boot(host, machine):
        llm_engine.provide_images(host)
        apt.put(host, "/usr/local/bin/docker", WITHOUT_PRIVILEGE)

    gcp.on_boot = on_boot
    pkb(*flags_for(pkb), "--tpu_type=v6e-4")
    start, labels = served(pkb)
    assert start["devices"] == 4
    assert labels["container_image"] == "vllm/vllm-tpu:v0.27.0"
