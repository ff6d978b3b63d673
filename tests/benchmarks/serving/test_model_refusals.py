"""The command refuses a model that cannot be served before it rents anything."""

import os

import pytest

from tests.benchmarks.serving.model_sources import hub_fixture as hub_fixture
from tests.lab import hub as made

pytestmark = pytest.mark.slow

SERVING = "--benchmarks=llm_serving"


def vast(folder, gigabytes):
    """A model whose embedding is a hole in its file."""
    files = {name: content for name, content in made.model().items() if "safetensors" not in name}
    shapes = made.tensor_shapes() | {"model.embed_tokens.weight": [gigabytes * 10**9 // 64, 32]}
    start, size = made.safetensors_header(shapes)
    made.write(folder, files | {"model.safetensors": start})
    os.truncate(folder / "model.safetensors", len(start) + size)
    return folder


def test_missing_gated_and_too_large(gcp, hub, pkb, tmp_path):
    hub.push("lab/gated", made.model(), access="gated")
    hub.push("lab/short", made.model())
    hub.push("lab/wide", made.model(max_position_embeddings=10**6, head_dim=1 << 22))
    gpu, cpu = "--machine_type=g2-standard-8", "--machine_type=n2-standard-8"
    for model, machine, expected in [
        ("lab/absent", gpu, "has no model lab/absent"),
        ("lab/gated", gpu, "lab/gated is gated"),
        ("lab/short", gpu, "takes 512 tokens at most"),
        ("lab/wide", gpu, "1 x L4 can give 21.2 GiB"),
        (vast(tmp_path / "vast", 120), cpu, "The data needs 241 GB"),  # With its GGUF.
    ]:
        assert expected in pkb.refusal(SERVING, *gcp.flags, machine, f"--llm_serving_model={model}")
    assert not gcp.creations


def test_a_dry_run_does_not_ask_the_hub(hub, pkb):
    flags = ("--project=lab", "--dry_run", "--llm_serving_model=lab/absent")
    assert "a2-highgpu-1g" in pkb(SERVING, *flags).stdout
    assert not hub.tokens
