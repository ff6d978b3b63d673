"""Which model is served, and where it comes from: the hub, a folder or a bucket."""

import contextlib
import json
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import msgspec
import platformdirs

from accelbench import errors, files, storage
from accelbench.benchmarks.serving import hub, model_files
from accelbench.benchmarks.serving.model import Model
from accelbench.config.addresses import without_secrets
from accelbench.config.options import option
from accelbench.config.secrets import Secret
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.datasets.on_machine import OnMachine
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source

ON_A_CPU, ON_AN_ACCELERATOR = "HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-8B"

_PINNED = {ON_A_CPU: "12fd25f77366fa6b3b4b768ec3050bf629380bac"}
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(?<!\.gguf)", re.ASCII)


@dataclass(frozen=True)
class ModelOptions:
    PREFIX = "llm_serving_"
    model: str | None = option(
        None,
        "A name on Hugging Face, a folder, a .gguf file, gs://, s3:// or vm:PATH. "
        f"Default: {ON_A_CPU} on a CPU, and {ON_AN_ACCELERATOR} on an accelerator.",
    )
    revision: str | None = option(None, "A branch, tag or commit of a model on Hugging Face.")
    model_file: str | None = option(None, "Which GGUF: its name, or its type, such as Q4_K_M.")
    hub_token: Secret | None = option(None, "Default: HF_TOKEN, or that of `hf auth login`.")


def location_of(config: RunSpec) -> str | None:
    """None for a model on the hub. As in transformers, a folder of that name comes first."""
    name: str | None = config.options.model
    return None if not name or (_HUB_NAME.fullmatch(name) and not os.path.exists(name)) else name


def is_on_machine(config: RunSpec) -> bool:
    """If so, only the machine can describe it."""
    location = location_of(config)
    return bool(location and staging.as_path_on_machine(config, location))


def check(config: RunSpec) -> Model | None:
    """Uses no network. Returns the model if it lies on the controller."""
    options, location = config.options, location_of(config)
    if options.revision and (location or not options.model):
        raise errors.Config.InvalidValue(
            "--llm_serving_revision needs the name of a model on Hugging Face as "
            "--llm_serving_model."
        )
    if options.model_file and not options.model:
        raise errors.Config.InvalidValue("--llm_serving_model_file needs --llm_serving_model.")
    if not location or location.startswith(storage.BUCKETS) or is_on_machine(config):
        return None
    if "://" in location:
        raise errors.Config.InvalidValue(
            f"--llm_serving_model cannot be {without_secrets(location)}. Give a name on Hugging "
            f"Face such as {ON_AN_ACCELERATOR}, a folder, gs:// or s3://."
        )
    return describe(config, has_accelerator=False)


def describe(config: RunSpec, has_accelerator: bool, vm: Vm | None = None) -> Model:
    """Raises for a model that cannot be had or served. `vm` is for one that `is_on_machine`."""
    options = config.options
    if not (location := location_of(config)):
        name = options.model or (ON_AN_ACCELERATOR if has_accelerator else ON_A_CPU)
        revision = options.revision or _PINNED.get(name, "main")
        model = _on_hub(hub.endpoint(), name, revision, options.model_file, options.hub_token)
        if hub.is_offline() and not model.location and config.machines[0].abilities.is_rented:
            raise errors.Config.InvalidValue(
                f"HF_HUB_OFFLINE is set, and a rented machine must download {name}. Unset it, or "
                "give a folder or a bucket as --llm_serving_model."
            )
        return model
    return _at(location, config, vm)


def _at(location: str, config: RunSpec, vm: Vm | None) -> Model:
    gguf, last = config.options.model_file, posixpath.basename(location)
    if part := model_files.GGUF_PART.fullmatch(last):  # The other parts lie beside it.
        location, gguf = posixpath.dirname(location) or ".", last
    path = staging.as_path_on_machine(config, location)
    if path and not vm:
        raise ValueError(f"Only its machine can describe {location}.")
    source = OnMachine(vm, path) if path and vm else storage.at(location)
    name = part[1] if part else posixpath.basename(source.location).removesuffix(".gguf")
    stored = f"{storage.ON_MACHINE}{source.location}" if path else source.location
    return replace(model_files.describe(source, name, None, gguf), location=stored)


def require_format(model: Model, *, as_gguf: bool) -> None:
    if model.is_gguf and not as_gguf:
        raise errors.Config.InvalidValue(
            f"{model.name} is a GGUF, which we serve only with llama.cpp. Choose that engine, or "
            "a model with safetensors."
        )
    if as_gguf and model.why_not_convertible:
        raise errors.Config.InvalidValue(
            f"llama.cpp needs a GGUF, and we cannot write {model.name} as one, since "
            f"{model.why_not_convertible}. Give a GGUF as --llm_serving_model."
        )


def other_data(config: RunSpec, model: Model, *, as_gguf: bool) -> list[tuple[Source, list[File]]]:
    """What each machine's disk must hold, and what a bucket will bill for."""
    if is_on_machine(config):
        return []
    source = storage.at(model.location) if model.location else _Room(model.name)
    loads = [(source, list(model.files))]
    if as_gguf and not model.is_gguf:
        loads.append((_Room(model.name), [File("model.gguf", model.weight_bytes, "", "")]))
    return loads


class _Room(Source):
    """Files that take up room, and that have been read already or are yet to be written."""

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        return []

    def read(self, file: File, offset: int, size: int) -> bytes:
        return b""


@cache  # All runs of a command get one commit, even if the branch moves between them.
def _on_hub(
    endpoint: str, name: str, revision: str, gguf: str | None, token: Secret | None
) -> Model:
    key = files.digest(endpoint, name, revision, gguf or "")
    record = platformdirs.user_cache_path("accelbench") / "models" / f"{key}.json"
    if hub.is_offline():
        return _offline(record, name, revision, gguf)
    repository = hub.Repository(name, revision, token)
    model = model_files.describe(repository, name, repository.commit, gguf)
    # An address may hold the password of a mirror, and the machine makes its own.
    listed = tuple(replace(file, address="") for file in model.files)
    model = replace(model, files=listed, needs_token=repository.needs_token)
    with files.naming(record):
        record.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(record) as file:
            json.dump(model.as_json(), file)
    return model


def _offline(record: Path, name: str, revision: str, gguf: str | None) -> Model:
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(record.read_bytes(), type=Model)
    if not (folder := hub.snapshot(name, revision)):
        raise errors.Config.InvalidValue(
            f"HF_HUB_OFFLINE is set, and neither an earlier run nor `hf download` has fetched "
            f"{name} at this revision. Run once without it, or give the model's folder."
        )
    model = model_files.describe(storage.at(str(folder)), name, folder.name, gguf)
    return replace(model, location=str(folder))
