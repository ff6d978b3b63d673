"""Reads a model's config.json."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from accelbench.benchmarks.serving.model import Shape

_Struct = TypeVar("_Struct")
_Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 31)]
_OLDER_NAMES = {
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_embd": "hidden_size",
    "n_positions": "max_position_embeddings",
    "num_kv_heads": "num_key_value_heads",
    "torch_dtype": "dtype",
    "rope_scaling": "rope_parameters",
}
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_BUILT_IN = {
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "phi", "phi3", "phimoe"),
    *("falcon", "deepseek_v2", "deepseek_v3", "glm4", "nemotron_h", "minimax_m2", "stablelm"),
}
"""Their repositories may still bring code of their own, but transformers does without it."""


class _Rope(msgspec.Struct):
    rope_type: str | None = None
    type: str | None = None
    factor: Annotated[float, msgspec.Meta(gt=0, le=1 << 20)] | None = None
    original_max_position_embeddings: _Count | None = None
    low_freq_factor: float | None = None
    high_freq_factor: float | None = None

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class _Quantization(msgspec.Struct):
    quant_method: str | None = None
    quant_algo: str | None = None
    bits: int | None = None
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    config_groups: dict[str, dict[str, Any]] = {}

    def name(self) -> str:
        """Says the width too, which the name of a method does not."""
        bits = self.bits or (4 if self.load_in_4bit else 8 if self.load_in_8bit else None)
        widths = [f"{bits}bit"] if bits else sorted(set(map(_scheme, self.config_groups.values())))
        parts = [self.quant_algo] if self.quant_algo else [self.quant_method or "unknown", *widths]
        return "-".join(filter(None, parts)).lower()


class Config(msgspec.Struct):
    num_hidden_layers: _Count
    num_attention_heads: _Count
    hidden_size: _Count
    architectures: Annotated[list[str], msgspec.Meta(min_length=1)]
    model_type: str = ""
    num_key_value_heads: _Count | None = None
    head_dim: _Count | None = None
    max_position_embeddings: _Count | None = None
    rope_parameters: _Rope | None = None
    layer_types: list[str] | None = None
    kv_lora_rank: _Count | None = None
    hidden_act: str | None = None
    intermediate_size: _Count | list[int] | None = None
    rms_norm_eps: float | None = None
    tie_word_embeddings: bool = False
    use_sliding_window: bool = False
    is_encoder_decoder: bool = False
    auto_map: dict[str, Any] | None = None
    dtype: str | None = None
    quantization_config: _Quantization | None = None

    @property
    def generates_text(self) -> bool:
        return self.architectures[0].endswith(_GENERATING) and not self.is_encoder_decoder

    @property
    def needs_remote_code(self) -> bool:
        return "AutoConfig" in (self.auto_map or ()) and self.model_type not in _BUILT_IN

    def shape(self) -> Shape:
        heads, layers = self.num_attention_heads, self.num_hidden_layers
        kv_heads, size = self.num_key_value_heads or heads, self.head_dim
        size = size or self.hidden_size // heads
        # Other layers keep a window or a state, which does not grow with the request.
        growing = self.layer_types.count("full_attention") if self.layer_types else layers
        values = growing * (self.kv_lora_rank or 2 * kv_heads * size)
        return Shape(self.architectures[0], layers, heads, kv_heads, size, self._context(), values)

    def _context(self) -> int | None:
        """Llama 3 and LongRoPE have their scaling in the stated length already."""
        stated, rope = self.max_position_embeddings, self.rope_parameters
        if not (stated and rope and rope.factor and rope.kind in ("linear", "dynamic", "yarn")):
            return stated
        return max(stated, int((rope.original_max_position_embeddings or stated) * rope.factor))


def parse(fields: Mapping[str, Any]) -> Config:
    """Raises ValueError, with the reason."""
    inner = fields.get("text_config")  # Of a model that also takes images.
    merged: dict[str, Any] = {}
    for layer in (inner if isinstance(inner, dict) else {}, fields):
        for name, value in layer.items():
            if value is not None:
                merged[_OLDER_NAMES.get(name, name)] = value
    return _converted(merged, Config)


def modelopt_quantization(fields: Mapping[str, Any]) -> str:
    """From the hf_quant_config.json of NVIDIA's quantised models."""
    return _converted(fields.get("quantization", fields), _Quantization).name()


def _converted(fields: object, kind: type[_Struct]) -> _Struct:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _scheme(group: Mapping[str, Any]) -> str:
    """Of compressed-tensors, such as w4a16-int."""
    weights, inputs = (group.get(part) or {} for part in ("weights", "input_activations"))
    if not (isinstance(weights, dict) and isinstance(inputs, dict) and weights):
        return ""
    return f"w{weights.get('num_bits')}a{inputs.get('num_bits', 16)}-{weights.get('type', 'int')}"
