"""Picks the files that an engine needs from a repository, folder or bucket, and describes them."""

import codecs
import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from accelbench import errors
from accelbench.benchmarks.serving import convertible, model_config, weight_headers
from accelbench.benchmarks.serving.model import Model
from accelbench.benchmarks.serving.weight_headers import Tensor
from accelbench.config.spelling import some, suggest
from accelbench.files import digest
from accelbench.parallel import in_parallel
from accelbench.storage.base import File, Source

GGUF_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")

_INDEX = "model.safetensors.index.json"
_SETTINGS = (
    *("config.json", "generation_config.json", "hf_quant_config.json", "quantize_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", _INDEX),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *("chat_template.json", "tokenizer.json"),
)
_OTHERS = ("chat_template.jinja", "tokenizer.model", "vocab.json", "merges.txt")
_PLAIN_TYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
_MOST_JSON_BYTES = 128 << 20
_SAMPLE_BYTES = 4096
_READS_AT_ONCE = 16
_OWN_SERVER = "start a server yourself, and give --llm_serving_url"


def describe(source: Source, name: str, revision: str | None, gguf: str | None) -> Model:
    """`gguf` picks a file. Without a `revision`, one is made from the content."""
    listed = {file.name: file for file in source.files()}
    ggufs = [each for each in listed if each.endswith(".gguf")]
    has_safetensors = "config.json" in listed and listed.keys() & {_INDEX, "model.safetensors"}
    if gguf or (ggufs and not has_safetensors):
        model, settings = _gguf(source, name, _gguf_parts(source, listed, gguf)), {}
    else:
        settings = _settings(source, listed)
        model = _safetensors(source, name, listed, settings)
    return replace(model, revision=revision or _content_digest(source, model.files, settings))


def _gguf_parts(source: Source, listed: Mapping[str, File], wanted: str | None) -> list[File]:
    def is_first(name: str) -> bool:
        return not (part := GGUF_PART.fullmatch(name)) or int(part[2]) == 1

    choices = sorted(name for name in listed if name.endswith(".gguf") and is_first(name))
    if wanted:
        exact = [name for name in choices if name == wanted]
        ending = re.compile(rf"(^|[-._/]){re.escape(wanted)}(-00001-of-\d+)?\.gguf$", re.I)
        if not (fitting := exact or list(filter(ending.search, choices))):
            raise errors.Config.InvalidValue(
                f"{source} has no GGUF file '{wanted}'.{suggest(wanted, choices)}"
            )
        choices = fitting
    # A projector for images lies beside a model, and is none itself.
    choices = [name for name in choices if "mmproj" not in name] or choices
    if not choices:
        raise errors.Config.InvalidValue(f"{source} lacks the first part of its GGUF.")
    if choices[1:]:
        raise errors.Config.InvalidValue(
            f"{source} has several GGUF files: {some(choices)}. Pick one with "
            "--llm_serving_model_file."
        )
    if part := GGUF_PART.fullmatch(choices[0]):
        numbers = range(1, max(int(part[3]), 1) + 1)
        choices = [f"{part[1]}-{number:05}-of-{part[3]}.gguf" for number in numbers]
    return _all_of(source, listed, choices)


def _gguf(source: Source, name: str, parts: Sequence[File]) -> Model:
    def header(file: File) -> dict[str, Any]:
        with _reading(source, file):
            return weight_headers.gguf(source, file)

    fields = in_parallel(header, parts, _READS_AT_ONCE)[0]
    with _reading(source, parts[0]):
        shape = weight_headers.gguf_shape(fields)
    size = sum(file.size for file in parts)
    return Model(name, "", shape, True, weight_headers.gguf_quantization(fields), size, (*parts,))


def _settings(source: Source, listed: Mapping[str, File]) -> dict[str, Any]:
    """The content of each JSON file, by its name."""
    if "config.json" not in listed:
        inner = [each.rpartition("/")[0] for each in listed if each.endswith("/config.json")]
        hint = f" Give a folder inside it: {some(sorted(inner))}." if inner else ""
        raise errors.Config.InvalidValue(
            f"{source} holds no model: it has neither a config.json nor a GGUF file.{hint}"
        )
    names = [each for each in _SETTINGS if each in listed]
    contents = in_parallel(lambda each: _json(source, listed[each]), names, _READS_AT_ONCE)
    return dict(zip(names, contents, strict=True))


def _safetensors(
    source: Source, name: str, listed: Mapping[str, File], settings: Mapping[str, Any]
) -> Model:
    config = _config(source, listed["config.json"], settings["config.json"])
    shards = _shards(source, listed, settings.get(_INDEX))
    if not listed.keys() & {"tokenizer.json", "tokenizer.model", "vocab.json"}:
        raise errors.Config.InvalidValue(
            f"{source} has no tokenizer. Put the tokenizer.json and tokenizer_config.json of the "
            "model that it was made from into one folder with it."
        )
    tensors = _tensors(source, shards)
    if "hf_quant_config.json" in settings:
        with _reading(source, listed["hf_quant_config.json"]):
            quantization = model_config.modelopt_quantization(settings["hf_quant_config.json"])
    elif config.quantization_config:
        quantization = config.quantization_config.name()
    else:
        quantization = _served_dtype(tensors, config.dtype)
    # With a tokenizer.json, transformers reads no other form of the vocabulary.
    others = _OTHERS[:2] if "tokenizer.json" in listed else _OTHERS
    files = (*shards, *(listed[each] for each in (*settings, *others) if each in listed))
    size = sum(file.size for file in shards)
    size -= sum(tensor.size for tensor in tensors.values() if tensor.dtype == "F32") // 2
    model = Model(name, "", config.shape(), False, quantization, size, files)
    try:
        convertible.require_weights(config, tensors)
        splitting = convertible.pre_tokenizer(settings.get("tokenizer.json"))
    except convertible.NotConvertible as reason:
        return replace(model, why_not_convertible=str(reason))
    return replace(model, pre_tokenizer=splitting)


def _config(source: Source, file: File, fields: Mapping[str, Any]) -> model_config.Config:
    with _reading(source, file):
        config = model_config.parse(fields)
    if config.needs_remote_code:
        raise errors.Config.InvalidValue(
            f"{source} needs Python code of its own, which we do not run. If you trust it, "
            f"{_OWN_SERVER}."
        )
    if not config.generates_text:
        raise errors.Config.InvalidValue(
            f"{source} is a {config.architectures[0]}. Choose a model that continues text."
        )
    return config


def _shards(
    source: Source, listed: Mapping[str, File], index: Mapping[str, Any] | None
) -> list[File]:
    """A repository may hold the same weights again, such as in consolidated.safetensors."""
    if index is not None:
        places = index.get("weight_map")
        with _reading(source, listed[_INDEX]):
            if not (places and isinstance(places, dict)):
                raise ValueError("it has no weight_map")
        return _all_of(source, listed, sorted(set(map(str, places.values()))))
    if "model.safetensors" not in listed:
        raise errors.Config.InvalidValue(
            f"{source} has neither model.safetensors nor {_INDEX}. Other forms of weights can run "
            "code as they load. Save it with save_pretrained of transformers, or give a GGUF."
        )
    return [listed["model.safetensors"]]


def _tensors(source: Source, shards: Sequence[File]) -> dict[str, Tensor]:
    def header(file: File) -> dict[str, Tensor]:
        with _reading(source, file):
            if not (found := weight_headers.safetensors(source, file)):
                raise ValueError("it holds no tensors")
            return found

    headers = in_parallel(header, shards, _READS_AT_ONCE)
    return {name: tensor for each in headers for name, tensor in each.items()}


def _served_dtype(tensors: Mapping[str, Tensor], stated: str | None) -> str:
    """Engines cast plain weights to the type that config.json states."""
    sizes = Counter[str]()
    for tensor in tensors.values():
        sizes[tensor.dtype] += tensor.size
    [(dtype, _)] = sizes.most_common(1)
    if dtype in _PLAIN_TYPES and stated in _PLAIN_TYPES.values():
        return str(stated)
    return _PLAIN_TYPES.get(dtype, dtype.lower())


def _all_of(source: Source, listed: Mapping[str, File], names: Sequence[str]) -> list[File]:
    if missing := [name for name in names if name not in listed]:
        raise errors.Config.InvalidValue(f"{source} lacks {some(missing)}. Copy all of the model.")
    return [listed[name] for name in names]


def _json(source: Source, file: File) -> dict[str, Any]:
    """As strict as the engines are, which will read the same file."""
    with _reading(source, file):
        if file.size > _MOST_JSON_BYTES:
            raise ValueError(f"it is larger than the limit of {_MOST_JSON_BYTES >> 20} MiB")
        content = source.read(file, 0, file.size) if file.size else b""
        weight_headers.refuse_pointer(content)
        if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError("engines cannot read its byte order mark. Save it as plain UTF-8")
        try:
            fields = json.loads(content.decode())
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        return fields


def _content_digest(source: Source, files: Sequence[File], settings: Mapping[str, Any]) -> str:
    """Of the settings, and of pieces of the weights, which would take minutes to read."""

    def pieces(file: File) -> str:
        size = min(file.size, _SAMPLE_BYTES)
        starts = {(file.size - size) * quarter // 4 for quarter in range(5)} if size else ()
        read = (source.read(file, start, size).hex() for start in sorted(starts))
        return digest(str(file.size), *read)

    others = [file for file in files if file.name not in settings]
    return digest(
        json.dumps(settings, sort_keys=True), *in_parallel(pieces, others, _READS_AT_ONCE)
    )


@contextlib.contextmanager
def _reading(source: Source, file: File) -> Iterator[None]:
    try:
        yield
    except ValueError as reason:
        raise errors.Config.InvalidValue(f"Cannot use {file.name} of {source}: {reason}.") from None
