"""What a folder's files say of a model, and which are refused."""

import codecs
import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.serving import model_config, model_files, models
from accelbench.benchmarks.serving.model import Model, Shape
from accelbench.storage.base import File, Source
from tests.benchmarks.serving.model_sources import config_of, described, refusal
from tests.lab import hub as made

SHARD, INDEX = "model-00001-of-00002.safetensors", "model.safetensors.index.json"
BPE = made.TOKENIZER["model"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"


@pytest.fixture
def folder(tmp_path):
    """Writes the tiny model with these files changed, or left out for None."""

    def write(changes=None, name="tiny", **config):
        files = made.model(**config) | (changes or {})
        return made.write(tmp_path / name, {n: c for n, c in files.items() if c is not None})

    return write


def alone(shapes=None, dtype="BF16"):
    return {
        INDEX: None,
        "model.safetensors": made.safetensors(shapes or made.tensor_shapes(), dtype),
    }


def tokenizer(**changes):
    return {"tokenizer.json": json.dumps(made.TOKENIZER | changes).encode()}


def test_a_folder_is_described(folder):
    model = described(path := folder())
    assert model.shape == Shape("LlamaForCausalLM", 2, 4, 2, 8, 512, cache_values=64)
    assert (model.name, model.location, model.quantization) == ("tiny", str(path), "bfloat16")
    assert model.weight_bytes == sum(each.stat().st_size for each in path.glob("*.safetensors"))
    assert (model.is_gguf, model.pre_tokenizer) == (False, "gpt-2")
    assert Model.from_json(json.loads(json.dumps(model.as_json()))) == model


def test_a_folder_comes_before_a_name_on_the_hub(folder, monkeypatch, tmp_path):
    path = folder(name="lab/tiny")
    monkeypatch.chdir(tmp_path)
    assert models.check(config_of("lab/tiny")).location == str(path)


def test_copies_have_one_revision_and_other_weights_or_settings_another(folder):
    one, copy = (described(folder(name=name)).revision for name in ("one", "copy"))
    from_windows = {"config.json": made.model()["config.json"].replace(b"\n", b"\r\n")}
    assert one == copy == described(folder(from_windows, "windows")).revision
    assert described(folder(name="tuned", seed=1)).revision != one
    assert described(folder(name="longer", max_position_embeddings=999)).revision != one


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "awq", "bits": 4}, "awq-4bit"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "bitsandbytes-8bit"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4"),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"g": {"weights": {"num_bits": 4}, "input_activations": None}},
            },
            "compressed-tensors-w4a16-int",
        ),
    ],
)
def test_the_quantization_is_that_of_the_config(folder, settings, expected):
    model = described(folder(quantization_config=settings))
    assert (model.quantization, model.why_not_convertible) == (
        expected,
        "its weights are quantised",
    )


def test_or_nvidias_file_or_the_type_in_which_weights_are_served(folder):
    nvidia = {"hf_quant_config.json": b'{"quantization": {"quant_algo": "FP8"}}'}
    assert described(folder(nvidia, "nvidia")).quantization == "fp8"
    wide = described(folder(alone(dtype="F32"), "wide", torch_dtype="float32"))
    assert wide.quantization == "float32"
    assert wide.weight_bytes == pytest.approx(wide.files[0].size / 2, rel=0.05)
    # Engines go by the config.
    assert described(folder(alone(dtype="F16"), "cast")).quantization == "bfloat16"
    assert described(folder(alone(dtype="F16"), "bare", torch_dtype=None)).quantization == "float16"


@pytest.mark.parametrize(
    ("changes", "field", "expected"),
    [
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "context", 512),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, "context", 2048),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, "context", 2048),
        ({"max_position_embeddings": None}, "context", None),
        ({"head_dim": 128}, "cache_values", 2 * 2 * 2 * 128),
        ({"kv_lora_rank": 5}, "cache_values", 10),
        ({"layer_types": ["sliding_attention", "full_attention"]}, "cache_values", 32),
        ({"num_hidden_layers": None, "text_config": {"num_hidden_layers": 7}}, "layers", 7),
        ({"num_attention_heads": None, "n_head": 16}, "head_size", 2),
    ],
)
def test_the_shape_of_other_kinds_of_model(changes, field, expected):
    assert getattr(model_config.parse(made.CONFIG | changes).shape(), field) == expected


@pytest.mark.parametrize(
    ("changes", "config", "expected"),
    [
        ({"config.json": None}, {}, "it has neither a config.json nor a GGUF"),
        ({"config.json": None, "step-9/config.json": b"{}"}, {}, "a folder inside it: step-9"),
        ({"config.json": codecs.BOM_UTF8 + b"{}"}, {}, "cannot read its byte order mark"),
        ({"config.json": b'{"a": "\xe9"}'}, {}, "it is not UTF-8 text"),
        ({"config.json": b'{"a": 1,\n}'}, {}, "not JSON: Expecting property name"),
        ({"config.json": b"[" * 100_000}, {}, "it is not JSON"),
        ({"tokenizer_config.json": b""}, {}, "Cannot use tokenizer_config.json of"),
        ({}, {"num_attention_heads": "4"}, "got `str` - at `$.num_attention_heads`"),
        ({}, {"num_hidden_layers": None}, "missing required field `num_hidden_layers`"),
        ({}, {"model_type": "own", "auto_map": {"AutoConfig": "a.B"}}, "needs Python code"),
        ({}, {"architectures": ["BertModel"]}, "Choose a model that continues text"),
        ({"tokenizer.json": None}, {}, "has no tokenizer"),
        ({SHARD: None}, {}, f"lacks {SHARD}"),
        ({SHARD: LFS_POINTER}, {}, "Run `git lfs pull`"),
        (dict.fromkeys((SHARD, SHARD.replace("1", "2")), LFS_POINTER), {}, "Run `git lfs pull`"),
        ({"tokenizer.json": LFS_POINTER}, {}, "Run `git lfs pull`"),
        ({SHARD: made.model()[SHARD][:-1]}, {}, "bytes, and its header says"),
        ({SHARD: b""}, {}, "cut short or damaged"),
        ({INDEX: b"{}"}, {}, "it has no weight_map"),
        ({INDEX: None, "pytorch_model.bin": b"x"}, {}, "Save it with save_pretrained"),
    ],
)
def test_what_no_engine_could_load_is_refused(folder, changes, config, expected):
    assert expected in refusal(folder(changes, **config))


def test_a_path_that_is_absent_is_named(tmp_path):
    assert "tiny.gguf: No such file" in refusal(tmp_path / "tiny.gguf")


def test_code_that_transformers_does_without_is_no_obstacle(folder):
    path = folder(model_type="phi3", auto_map={"AutoConfig": "a.B"})
    assert described(path).shape.layers == 2


@pytest.mark.parametrize(
    ("changes", "config", "expected"),
    [
        ({}, {"architectures": ["GemmaForCausalLM"]}, "it is a GemmaForCausalLM"),
        (
            {},
            {"architectures": ["Qwen3ForCausalLM"]},
            "lacks the tensor model.layers.0.self_attn.k_",
        ),
        ({}, {"rope_scaling": {"type": "yarn", "factor": 2}}, "its RoPE scaling is yarn"),
        ({}, {"rope_scaling": {"rope_type": "llama3"}}, "lacks factor"),
        ({}, {"intermediate_size": None}, "lacks intermediate_size"),
        ({}, {"hidden_act": "gelu"}, "another activation"),
        ({}, {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({}, {"num_hidden_layers": 1}, "has the tensor model.layers.1."),
        (alone(dtype="F8_E4M3"), {}, "its weights are quantised"),
        ({"tokenizer.json": None, "tokenizer.model": b"x"}, {}, "it has no tokenizer.json"),
        (tokenizer(pre_tokenizer={"type": "Metaspace"}), {}, "its tokenizer is not like"),
        (tokenizer(pre_tokenizer=None), {}, "its tokenizer is not like"),
        (tokenizer(normalizer={"type": "Lowercase"}), {}, "its tokenizer is not like"),
        (tokenizer(model=BPE | {"byte_fallback": True}), {}, "its tokenizer is not like"),
        (tokenizer(model=BPE | {"vocab": {"a": "0"}}), {}, "its tokenizer is not like"),
    ],
)
def test_what_we_cannot_write_as_a_gguf_is_refused_only_for_that(folder, changes, config, expected):
    model = described(folder(changes, **config))
    models.require_format(model, as_gguf=False)
    with pytest.raises(errors.Config.InvalidValue, match=f"{expected}.*Give a GGUF"):
        models.require_format(model, as_gguf=True)


def test_a_gguf_is_described_and_is_for_llama_cpp_alone(tmp_path):
    model = described(made.write(tmp_path, {"tiny.gguf": made.gguf()}) / "tiny.gguf")
    assert model.shape == Shape("llama", 2, 4, 2, 8, 512, cache_values=64)
    assert (model.name, model.is_gguf, model.quantization) == ("tiny", True, "q4_k_m")
    models.require_format(model, as_gguf=True)
    with pytest.raises(errors.Config.InvalidValue, match=r"we serve only with llama\.cpp"):
        models.require_format(model, as_gguf=False)


def test_one_gguf_of_several_is_picked_with_all_its_parts(tmp_path):
    parts = [f"big/t-BF16-0000{n}-of-00002.gguf" for n in (1, 2)]
    types = {"t-Q8_0.gguf": 7, "t-F16.gguf": 1, "mmproj-F16.gguf": 1} | dict.fromkeys(parts, 32)
    made.write(tmp_path, {name: made.gguf(kind, tokens=2) for name, kind in types.items()})

    def picked(path=tmp_path, **options):
        return [file.address for file in described(path, **options).files]

    assert f"several GGUF files: {parts[0]}, t-F16.gguf, t-Q8_0.gguf. Pick" in refusal(tmp_path)
    assert picked(model_file="q8_0") == picked(model_file="t-Q8_0.gguf")
    assert picked(model_file="f16") == [f"{tmp_path}/t-F16.gguf"]
    whole = [f"{tmp_path}/{part}" for part in parts]
    assert picked(model_file="BF16") == picked(tmp_path / parts[0]) == whole
    assert "Did you mean 't-Q8_0.gguf'?" in refusal(tmp_path, model_file="t-Q8.gguf")
    (tmp_path / parts[1]).unlink()
    assert f"lacks {parts[1]}" in refusal(tmp_path, model_file="BF16")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"<html>Sign in</html>", "not a GGUF file"),
        (LFS_POINTER, "Run `git lfs pull`"),
        (made.gguf()[:5000], "cut short"),
        (made.gguf()[:-400], "cut short"),
        (made.gguf(block_count="two"), "holds no language model"),
    ],
    ids=["page", "pointer", "header", "tensors", "no layers"],
)
def test_a_damaged_gguf_is_refused(tmp_path, content, expected):
    assert expected in refusal(made.write(tmp_path, {"t.gguf": content}) / "t.gguf")


def test_the_disk_must_hold_the_gguf_too(folder):
    model = described(path := folder())
    for as_gguf, more in ((False, 0), (True, model.weight_bytes)):
        loads = models.other_data(config_of(path), model, as_gguf=as_gguf)
        total = sum(file.size for _, files in loads for file in files)
        assert total == sum(map(len, made.model().values())) + more


class InMemory(Source):
    def __init__(self, contents):
        super().__init__("memory")
        self._contents = contents

    def files(self, expected=()):
        return [File(name, len(content), name, "") for name, content in self._contents.items()]

    def read(self, file, offset, size):
        return self._contents[file.name][offset : offset + size]


SOUND = made.model() | {"t.gguf": made.gguf(tokens=3)}


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from([SHARD, INDEX, "t.gguf"]), st.integers(0, 420), st.binary(max_size=9))
def test_damage_anywhere_in_a_header_is_at_worst_refused(name, place, noise):
    files = SOUND | {name: SOUND[name][:place] + noise + SOUND[name][place + len(noise) :]}
    with contextlib.suppress(errors.Config.InvalidValue):
        model = model_files.describe(InMemory(files), "t", "1", name if "gguf" in name else None)
        assert Model.from_json(model.as_json()) == model


@settings(max_examples=100)
@given(
    st.sampled_from([*model_config.Config.__struct_fields__, "text_config"]),
    st.sampled_from([None, 0, -1, 2**70, 1.5, True, "", "x", [], [1], ["x"], {}, {"factor": 0}]),
)
def test_any_value_in_a_config_gives_a_shape_or_names_its_field(field, value):
    try:
        said = model_config.parse(made.CONFIG | {field: value}).shape()
    except ValueError as error:
        said = str(error)
    assert field in said if isinstance(said, str) else min(said.heads, said.layers) > 0
