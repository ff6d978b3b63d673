"""Writes a model's safetensors as a GGUF of float16 or Q8_0, with one tensor in memory at a time.

The controller has made sure that the model is of a kind that this can write.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from ..data.reporting import DataError, Progress
from . import vocabulary
from .cache import require_space

_ARCHITECTURES = {
    "LlamaForCausalLM": gguf.MODEL_ARCH.LLAMA,
    "Qwen2ForCausalLM": gguf.MODEL_ARCH.QWEN2,
    "Qwen3ForCausalLM": gguf.MODEL_ARCH.QWEN3,
}
_TYPES = {
    "float16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
"""That of the matrices, and that of the file."""
_EMBEDDING = "model.embed_tokens.weight"
_VALUES_AT_ONCE = 1 << 16
_FLOAT16_INFINITY = 0x7C00

with np.errstate(over="ignore", invalid="ignore"):
    # Looking each value up is several times as fast as NumPy's own conversion.
    _FLOAT16_OF = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(np.float16)


class _Tensor(NamedTuple):
    name: str
    file: Path
    shape: list[int]
    type: gguf.GGMLQuantizationType

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.type))


def write(
    folder: Path, names: Sequence[str], pre_tokenizer: str, quantization: str, path: Path
) -> None:
    matrix_type, file_type = _TYPES[quantization]
    config = json.loads((folder / "config.json").read_bytes())
    architecture = _ARCHITECTURES[config["architectures"][0]]
    tensors = list(_tensors([folder / name for name in names], config, matrix_type))
    size = sum(tensor.size for tensor in tensors)
    path.unlink(missing_ok=True)
    require_space(path.parent, size)

    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(file_type)
    _add_shape(writer, config)
    rows = next(tensor.shape[0] for tensor in tensors if tensor.name == _EMBEDDING)
    vocabulary.add(writer, folder, pre_tokenizer, rows)
    gguf_names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for each in tensors:
        name = gguf_names.get_name(each.name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor_info(name, each.shape, np.dtype(np.float32), each.size, each.type)
    if (divisors := _rope_divisors(config)) is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    progress = Progress("converting", size)
    for each in tensors:
        values = _values(each)
        is_rotated = each.name.endswith(("q_proj.weight", "k_proj.weight"))
        if is_rotated and architecture == gguf.MODEL_ARCH.LLAMA:
            values = _paired(values, _head_size(config))
        writer.write_tensor_data(gguf.quantize(values, each.type))
        progress.add(each.size)
        del values  # Or two would be held at once.
    if divisors is not None:
        writer.write_tensor_data(divisors)
    writer.close()
    with path.open("rb") as written:
        os.fsync(written.fileno())


def _tensors(
    files: Sequence[Path], config: Mapping[str, Any], matrix_type: gguf.GGMLQuantizationType
) -> Iterator[_Tensor]:
    # Without an output layer, llama.cpp uses the embedding, as a tied model does.
    unused = ("inv_freq", "lm_head.weight") if config.get("tie_word_embeddings") else ("inv_freq",)
    for file in (each for each in files if each.suffix == ".safetensors"):
        with safe_open(file, framework="numpy") as opened:
            for name in opened.keys():  # noqa: SIM118 It is no dict.
                if not name.endswith(unused):
                    shape = opened.get_slice(name).get_shape()
                    kind = matrix_type if shape[1:] else gguf.GGMLQuantizationType.F32
                    yield _Tensor(name, file, shape, kind)


def _values(tensor: _Tensor) -> NDArray[Any]:
    # It is opened anew, so that the pages of earlier tensors are let go.
    with safe_open(tensor.file, framework="numpy") as opened:
        stored: NDArray[Any] = opened.get_tensor(tensor.name)
    if tensor.type == gguf.GGMLQuantizationType.F32:
        return stored.astype(np.float32)
    is_bfloat16 = stored.dtype == ml_dtypes.bfloat16
    with np.errstate(over="ignore"):
        values = stored.view(np.float16) if is_bfloat16 else stored.astype(np.float16, copy=False)
    bits = values.reshape(-1).view(np.uint16)
    for start in range(0, bits.size, _VALUES_AT_ONCE):
        piece = bits[start : start + _VALUES_AT_ONCE]
        if is_bfloat16:
            piece[:] = _FLOAT16_OF.view(np.uint16).take(piece)
        if (piece & 0x7FFF).max() >= _FLOAT16_INFINITY:
            raise DataError(
                f"{tensor.name} has a value that float16 cannot hold. Give a GGUF of bfloat16 as "
                "--llm_serving_model."
            )
    return values


def _paired(values: NDArray[Any], head_size: int) -> NDArray[Any]:
    """transformers pairs a row with the one half a head on, and llama.cpp with the next."""
    halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(values.shape)


def _add_shape(writer: Any, config: Mapping[str, Any]) -> None:
    heads, head_size = config["num_attention_heads"], _head_size(config)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(_rope(config)["rope_theta"])


def _head_size(config: Mapping[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: Mapping[str, Any]) -> dict[str, Any]:
    """transformers 5 saves in one place what 4 saved in two."""
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_theta": config.get("rope_theta") or 10_000.0, **scaling}


def _rope_divisors(config: Mapping[str, Any]) -> NDArray[np.float32] | None:
    """Llama 3.1 slows its long waves by a factor, keeps its short ones, and blends in between."""
    rope, size = _rope(config), _head_size(config)
    if (rope.get("rope_type") or rope.get("type")) != "llama3":
        return None
    frequencies = float(rope["rope_theta"]) ** -(np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    limits = rope["low_freq_factor"], rope["high_freq_factor"]
    return np.asarray(1 / np.interp(turns, limits, (1 / rope["factor"], 1)), np.float32)
