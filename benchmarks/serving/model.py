"""What is known of the served model, from its files alone."""

from dataclasses import dataclass
from typing import Any

import msgspec

from accelbench.storage.base import File


@dataclass(frozen=True)
class Shape:
    architecture: str
    """As config.json names it, such as LlamaForCausalLM, or as a GGUF does, such as llama."""
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int | None
    """The most tokens in one request, if the model says."""
    cache_values: int
    """How many numbers the KV cache holds for each token, at the least."""


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    """The hub's commit. For a folder or a bucket, a digest that is the same for every copy."""
    shape: Shape
    is_gguf: bool
    quantization: str
    weight_bytes: int
    """Once loaded. Engines, and our GGUF writer, take safetensors of float32 down to 16 bits."""
    files: tuple[File, ...]
    """Those that an engine needs. Of a GGUF in parts, the first part comes first."""
    location: str | None = None
    """The folder or bucket. None for the hub."""
    needs_token: bool = False
    pre_tokenizer: str | None = None
    """llama.cpp's name for the way in which text is split, if we can write the model as a GGUF."""
    why_not_convertible: str | None = None

    def as_json(self) -> dict[str, Any]:
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    @classmethod
    def from_json(cls, stored: object) -> "Model":
        return msgspec.convert(stored, cls)
