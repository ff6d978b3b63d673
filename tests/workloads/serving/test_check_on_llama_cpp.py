"""The prompts and the known answers, with a real engine and model."""

import subprocess

import pytest

from accelbench.workloads.serving import check, endpoint, prompts, questions
from accelbench.workloads.serving.request import Request
from tests.lab import llama_cpp

pytestmark = pytest.mark.slow
both_apis = pytest.mark.parametrize("api", ["completions", "chat"])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_cpp.serve(tmp_path_factory.mktemp("server"), context=256) as url:
        yield url


@pytest.mark.parametrize("api", ["completions", pytest.param("chat", marks=pytest.mark.long)])
def test_a_tiny_model_passes_with_room_to_spare(url, api):
    result = check.run(Request(step="check", url=url, api=api), None)
    assert result["correct"] >= questions.PASS_MARK + 2
    assert (result["model"], result["labels"]["engine"]) == (llama_cpp.MODEL, "llama.cpp")
    assert result["labels"]["engine_version"]


@both_apis
def test_a_real_tokenizer_counts_the_length_that_was_asked_for(url, api):
    request = Request(step="point", url=url, model=llama_cpp.MODEL, api=api, input_tokens=48)
    text = prompts.source(request).prompt(0).content
    assert endpoint.complete(request, text, 1).input_tokens == 48


def test_a_broken_quantisation_fails(tmp_path):
    """Ternary weights suit only a model that was trained for them."""
    broken = tmp_path / "ternary.gguf"
    quantize = llama_cpp.binary().with_name("llama-quantize"), "--allow-requantize"
    command = [*quantize, llama_cpp.gguf(), broken, "TQ2_0"]
    subprocess.run([*command, "1"], check=True, capture_output=True)
    with llama_cpp.serve(tmp_path, "--model", broken, context=256) as url:
        result = check.run(Request(step="check", url=url), None)
    assert result["correct"] <= questions.PASS_MARK - 3
    assert "quantisation" in result["problems"][0]
