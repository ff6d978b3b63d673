"""Which models workloads/weights can write as a GGUF. A wrong one would load, and talk nonsense."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from accelbench.benchmarks.serving.model_config import Config
from accelbench.benchmarks.serving.weight_headers import Tensor

_IN_EVERY_LAYER = (
    *(f"self_attn.{part}_proj.weight" for part in "qkvo"),
    *(f"mlp.{part}_proj.weight" for part in ("gate", "up", "down")),
    *("input_layernorm.weight", "post_attention_layernorm.weight"),
)
_ALSO_IN_A_LAYER = {
    "LlamaForCausalLM": (),
    "Qwen2ForCausalLM": tuple(f"self_attn.{part}_proj.bias" for part in "qkv"),
    "Qwen3ForCausalLM": ("self_attn.q_norm.weight", "self_attn.k_norm.weight"),
}
_OF_EVERY_CONFIG = ("rms_norm_eps", "max_position_embeddings", "intermediate_size")
_OF_SCALED_ROPE = (
    "factor",
    "low_freq_factor",
    "high_freq_factor",
    "original_max_position_embeddings",
)
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS: dict[tuple[bool, tuple[str, ...]], str] = {
    (False, ("GPT-2's words",)): "gpt-2",
    (False, ("each digit", "GPT-2's words")): "smollm",
    (False, (_WORDS % r"\p{N}", "bytes")): "qwen2",
    (True, (_WORDS % r"\p{N}{1,3}", "bytes")): "llama-bpe",
}
"""By whether a word of the vocabulary skips the merges, and by the steps that split text."""


class NotConvertible(Exception):
    """Its text ends a sentence that begins "..., since"."""


class _Step(msgspec.Struct):
    type: str
    pretokenizers: list["_Step"] = []
    pattern: dict[str, str] = {}
    behavior: str = ""
    invert: bool = False
    individual_digits: bool = False
    add_prefix_space: bool = False
    use_regex: bool = True

    def rule(self) -> str:
        if self.type == "ByteLevel" and not self.add_prefix_space:
            return "GPT-2's words" if self.use_regex else "bytes"
        if self.type == "Digits" and self.individual_digits:
            return "each digit"
        is_plain_split = self.type == "Split" and self.behavior == "Isolated" and not self.invert
        return self.pattern.get("Regex", "") if is_plain_split else ""


class _Vocabulary(msgspec.Struct):
    vocab: Annotated[dict[str, int], msgspec.Meta(min_length=1)]
    merges: Annotated[list[str | tuple[str, str]], msgspec.Meta(min_length=1)]
    type: str = "BPE"
    byte_fallback: bool = False
    ignore_merges: bool = False


class _Tokenizer(msgspec.Struct):
    model: _Vocabulary
    pre_tokenizer: _Step
    normalizer: _Step | None = None


def require_weights(config: Config, tensors: Mapping[str, Tensor]) -> None:
    architecture, rope = config.architectures[0], config.rope_parameters
    if architecture not in _ALSO_IN_A_LAYER:
        raise NotConvertible(f"it is a {architecture}, and we know {', '.join(_ALSO_IN_A_LAYER)}")
    if config.quantization_config or {t.dtype for t in tensors.values()} - {"BF16", "F16", "F32"}:
        raise NotConvertible("its weights are quantised")
    if rope and rope.kind not in ("default", "llama3" if "Llama" in architecture else "default"):
        raise NotConvertible(f"its RoPE scaling is {rope.kind}")
    if config.hidden_act not in (None, "silu") or config.use_sliding_window:
        raise NotConvertible("it has a sliding window, or another activation than SiLU")
    lacking = [name for name in _OF_EVERY_CONFIG if not getattr(config, name)]
    if rope and rope.kind == "llama3":
        lacking += [name for name in _OF_SCALED_ROPE if not getattr(rope, name)]
    if lacking:
        raise NotConvertible(f"its config.json lacks {lacking[0]}")
    found = {name for name in tensors if not name.endswith(".rotary_emb.inv_freq")}
    parts = (*_IN_EVERY_LAYER, *_ALSO_IN_A_LAYER[architecture])
    layers = range(min(config.num_hidden_layers, len(found)))
    wanted = {f"model.layers.{layer}.{part}" for layer in layers for part in parts}
    wanted |= {"model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"}
    if odd := (found ^ wanted) - ({"lm_head.weight"} if config.tie_word_embeddings else set()):
        name = min(odd)
        raise NotConvertible(f"it {'has' if name in found else 'lacks'} the tensor {name}")


def pre_tokenizer(fields: Mapping[str, Any] | None) -> str:
    """llama.cpp's name for the way in which this tokenizer.json splits text."""
    if fields is None:
        raise NotConvertible("it has no tokenizer.json")
    unknown = NotConvertible("its tokenizer is not like that of GPT-2, SmolLM, Llama 3 or Qwen")
    try:
        tokenizer = msgspec.convert(fields, _Tokenizer)
    except msgspec.ValidationError:
        raise unknown from None
    model, first = tokenizer.model, tokenizer.pre_tokenizer
    rules = tuple(step.rule() for step in first.pretokenizers or [first])
    name = _PRE_TOKENIZERS.get((model.ignore_merges, rules))
    # Qwen's composes accents. llama.cpp leaves that out for every GGUF, and most text is composed.
    changes_text = tokenizer.normalizer and tokenizer.normalizer.type != "NFC"
    if not name or model.type != "BPE" or model.byte_fallback or changes_text:
        raise unknown
    return name
