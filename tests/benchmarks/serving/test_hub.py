"""A model on the hub is described, or refused, by the controller alone."""

import hashlib

import pytest

from accelbench import errors
from accelbench.benchmarks.serving import models
from accelbench.benchmarks.serving.model import Shape
from accelbench.config import secrets
from accelbench.config.secrets import Secret
from accelbench.storage.base import StorageError
from tests.benchmarks.serving.model_sources import config_of, described, refusal
from tests.benchmarks.serving.model_sources import hub_fixture as hub_fixture
from tests.lab import hub as made
from tests.lab.hub import MEMBER, OUTSIDER

NAME = "lab/tiny"


def test_only_what_an_engine_needs_is_listed(hub):
    others = ("pytorch_model.bin", "onnx/model.onnx", "original/consolidated.00.pth", "vocab.json")
    others += ("consolidated.safetensors", "modeling.py", "README.md", "tiny.gguf")
    commit = hub.push(NAME, made.model() | dict.fromkeys(others, b"more"))
    model = described(NAME)
    assert (model.name, model.revision, model.location) == (NAME, commit, None)
    assert {file.name for file in model.files} == made.model().keys()
    assert not hub.downloads


def test_a_revision_is_a_branch_or_a_commit(hub):
    old, new = hub.push(NAME, made.model(1)), hub.push(NAME, made.model(2))
    proposed = hub.push(NAME, made.model(3), branch="refs/pr/1")
    found = [described(NAME, revision=each).revision for each in (None, old, "refs/pr/1")]
    assert found == [new, old, proposed]
    assert "lab/tiny has no revision 'v2'" in refusal(NAME, revision="v2")


def test_the_runs_of_one_command_get_one_commit(hub):
    first = hub.push(NAME, made.model(1))
    assert described(NAME).revision == first
    hub.push(NAME, made.model(2))
    assert models.describe(config_of(NAME), has_accelerator=True).revision == first


def test_the_default_goes_by_the_devices(hub):
    commit = hub.push("Qwen/Qwen3-8B", made.model())
    assert models.describe(config_of(), has_accelerator=True).revision == commit
    hub.push("HuggingFaceTB/SmolLM2-135M-Instruct", made.model())
    assert "SmolLM2-135M-Instruct has no revision '12fd25f7" in refusal(None)


def test_a_renamed_model_is_followed(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", MEMBER)
    commit, hub.renamed["lab/old"] = hub.push(NAME, made.model(), access="gated"), NAME
    assert described("lab/old").revision == commit


@pytest.mark.parametrize(
    ("access", "token", "expected"),
    [
        (None, None, "has no model lab/tiny, and there is no such folder here"),
        (None, MEMBER, "has no model lab/tiny"),
        ("private", None, "If the model is private, run `hf auth login`"),
        ("private", OUTSIDER, "If the model is private, use a token that may read it"),
        ("gated", None, "lab/tiny is gated. Ask for access at {url}/lab/tiny, and then run `hf"),
        ("gated", OUTSIDER, "your token has no access. Ask for it at {url}/lab/tiny"),
        ("gated", "hf_revokedZq7Secret", "does not know your token"),
        ("gated", "hf_two\nlinesZq7Secret", "is not one word"),
    ],
)
def test_what_cannot_be_had_is_refused_with_the_way_out(hub, access, token, expected):
    if access:
        hub.push(NAME, made.model(), access=access)
    said = refusal(NAME, hub_token=token and Secret(token))
    assert expected.format(url=hub.url) in said
    assert "Zq7Secret" not in said


@pytest.mark.parametrize("access", ["gated", "private"])
@pytest.mark.parametrize("place", ["flag", "variable", "file"])
def test_the_token_is_found_and_stays_with_the_hub(hub, monkeypatch, tmp_path, place, access):
    hub.push(NAME, files := made.model(), access=access)
    saved = f"\ufeff{MEMBER if place == 'file' else OUTSIDER}\r\n"
    made.write(tmp_path, {"huggingface/token": saved.encode()})
    if place != "file":
        monkeypatch.setenv("HF_TOKEN", MEMBER if place == "variable" else OUTSIDER)
    model = described(NAME, hub_token=Secret(MEMBER) if place == "flag" else None)
    assert model.needs_token
    shard = model.files[0]
    assert shard.checksum == f"sha256:{hashlib.sha256(files[shard.name]).hexdigest()}"
    assert set(hub.tokens_at_storage) == {None}
    assert MEMBER not in str(model.as_json()) + secrets.hidden(f"It is {MEMBER}.")


def test_an_open_model_takes_no_token_so_a_stale_one_does_no_harm(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")
    hub.push(NAME, made.model())
    assert not described(NAME).needs_token
    assert "has no revision 'v2'" in refusal(NAME, revision="v2")
    assert set(hub.tokens) == {None}


def test_a_busy_hub_is_asked_again(hub, monkeypatch):
    commit, hub.statuses = hub.push(NAME, made.model()), [503]
    assert described(NAME).revision == commit
    hub.statuses = [429]
    with pytest.raises(StorageError, match=r"too many requests .* For a higher limit"):
        described(NAME)
    monkeypatch.setenv("HF_TOKEN", OUTSIDER)
    hub.statuses = [429]
    assert described(NAME).needs_token


def test_a_server_that_is_no_hub_is_named(hub):
    hub.statuses = [200]
    assert f"{hub.url} does not answer as the hub does" in refusal(NAME)


def test_a_hub_that_is_down_is_named_without_its_password(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", "//me:Zq7Secret@"))
    hub.__exit__()
    with pytest.raises(StorageError, match=r"Cannot reach .* HF_HUB_OFFLINE=1") as caught:
        described(NAME)
    assert "Zq7Secret" not in str(caught.value)


def test_offline_the_last_look_is_used(hub, monkeypatch):
    hub.push(NAME, made.model())
    online = described(NAME)
    hub.tokens.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert described(NAME) == online
    assert "nor `hf download` has fetched lab/other" in refusal("lab/other")
    assert "a rented machine must download lab/tiny" in refusal(NAME, is_rented=True)
    assert not hub.tokens


def test_or_what_the_hubs_own_tools_have_fetched(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    kept = made.write(tmp_path / "huggingface/hub/models--lab--tiny", {"refs/main": b"c0ffee"})
    folder = made.write(kept / "snapshots/c0ffee", made.model())
    for revision in (None, "c0ffee"):
        model = described(NAME, revision=revision)
        assert (model.name, model.revision, model.location) == (NAME, "c0ffee", str(folder))


@pytest.mark.slow
def test_the_real_hub_has_the_default_for_a_cpu():
    model = described(None)
    assert model.shape == Shape("LlamaForCausalLM", 30, 9, 3, 64, 8192, cache_values=11_520)
    assert (model.weight_bytes, model.pre_tokenizer) == (269_060_552, "smollm")
    assert model.files[0].checksum.startswith("sha256:5af571cbf074")


@pytest.mark.parametrize("model", [None, NAME, "gs://data/tiny", "s3://data/tiny", "vm:/tiny"])
def test_a_dry_run_asks_nobody(hub, model):
    assert models.check(config_of(model)) is None
    assert not hub.tokens


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("https://me:pw@hub.invalid/a/b", {}, "Give a name on Hugging Face such as Qwen/Qwen3-8B"),
        ("/tiny", {"revision": "main"}, "--llm_serving_revision needs the name of a model"),
        (None, {"revision": "main"}, "--llm_serving_revision needs the name of a model"),
        (None, {"model_file": "Q8_0"}, "--llm_serving_model_file needs --llm_serving_model"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(model, options, expected):
    with pytest.raises(errors.Config.InvalidValue, match=expected):
        models.check(config_of(model, **options))
