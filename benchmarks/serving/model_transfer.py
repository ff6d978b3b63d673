"""Gets the model onto the machine, in the form that its engine reads."""

import json
import logging
import os
import posixpath
import time
import uuid
from dataclasses import replace
from typing import Any

from accelbench import errors, progress, runtimes, storage
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import messages
from accelbench.benchmarks.serving import hub, models
from accelbench.benchmarks.serving.model import Model
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging, transfer
from accelbench.datasets.needs import to_fetch
from accelbench.files import digest
from accelbench.remote import limits
from accelbench.remote.vm import Vm
from accelbench.sample import Sample
from accelbench.storage.folder import Folder

_log = logging.getLogger(__name__)

_TO_CONVERT = {"gguf", "ml_dtypes", "numpy", "safetensors"}
_SECONDS_BETWEEN_PROGRESS = 10
_VARIABLES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy would start one for each core, and use none.
}
_LIMIT = replace(
    limits.TRANSFER,
    works_alone=True,
    advice="The hub or a disk has stopped answering. Try again: finished files are kept.",
)


def packages(config: RunSpec, *, as_gguf: bool, vm: Vm | None = None) -> set[str]:
    """What --workload_python must have. Without a machine, for this one."""
    options, location = config.options, models.location_of(config)
    is_gguf = options.model_file or (options.model or "").lower().endswith("gguf")
    names = set(_TO_CONVERT) if as_gguf and not is_gguf else set()
    if not location:
        return names | {"huggingface_hub"}
    if models.is_on_machine(config):
        return names
    return names | to_fetch(location, is_local=not vm or vm.abilities.is_controller)


def bring(spec: BenchmarkSpec[Any], model: Model, *, as_gguf: bool) -> str:
    """Returns a folder that no link leads out of, or with `as_gguf` a file in such a folder."""
    models.require_format(model, as_gguf=as_gguf)
    vm, is_converted = spec.vms[0], as_gguf and not model.is_gguf
    runtime = runtimes.on_host(vm, "weights")
    runtime.install()
    runtime.require(packages(spec.config, as_gguf=is_converted, vm=vm))
    started, root = time.monotonic(), f"{staging.root_on(vm, spec.config)}/models"
    quantization = _written_as(spec.config, model) if is_converted else model.quantization
    job: dict[str, Any] = {
        "root": root,
        "name": model.name,
        "files": [(f.name, f.size, f.checksum, f.version) for f in model.files],
        "pre_tokenizer": model.pre_tokenizer if is_converted else None,
        "quantization": quantization,
    }
    was_staged = False
    if model.location:
        job["folder"], was_staged = _stage(vm, model, model.location, root)
    else:
        job["hub"] = _hub_access(spec, model)
    result = _run(runtime, job)
    facts = {"cached": result["cached"] and not was_staged}
    seconds = time.monotonic() - started
    vm.pending_samples.append(Sample("download_model_time", seconds, "seconds", facts))
    spec.run_labels |= {
        "model": model.name,
        "model_revision": model.revision,
        "quantization": quantization,
    }
    path: str = result["path"]
    return f"{path}/{model.files[0].name}" if model.is_gguf else path


def _written_as(config: RunSpec, model: Model) -> str:
    """Without AVX, Q8_0 is three times as fast. A model that the user names is not quantized."""
    return "q8_0" if model.name == models.ON_A_CPU and not config.options.model else "float16"


def _stage(vm: Vm, model: Model, location: str, root: str) -> tuple[str, bool]:
    """Returns the files' folder on the machine, and whether any had to be moved there."""
    if not location.startswith(storage.ON_MACHINE):
        source = storage.at(location)
        if not (isinstance(source, Folder) and vm.abilities.is_controller):
            folder = f"{root}/staged-{digest(location)}"
            # Only one GGUF of several is ever listed, so those of other runs are left alone.
            moved = transfer.fetch(
                vm, source, model.files, folder, prune=not model.is_gguf, replaces=True
            )
            return folder, bool(moved.files)
    first = model.files[0]
    return posixpath.normpath(first.address.removesuffix(first.name)), False


def _hub_access(spec: BenchmarkSpec[Any], model: Model) -> dict[str, Any]:
    """A machine gets the token only if it is needed, or the user gave it for this very run."""
    given = spec.options.hub_token
    token = hub.token(given) if model.needs_token or given else None
    return {
        "revision": model.revision,
        "endpoint": os.environ.get("HF_ENDPOINT") and hub.endpoint(),
        "token": token and token.reveal(),
        "is_offline": hub.is_offline(),
    }


def _run(runtime: runtimes.Runtime, job: dict[str, Any]) -> dict[str, Any]:
    vm, outcome = runtime.vm, dict[str, Any]()
    last_word = time.monotonic()

    def read(line: str) -> None:
        nonlocal last_word
        outcome.update(message := messages.read(line))
        if "notice" in message:
            _log.info("%s", message["notice"])
            last_word = time.monotonic()
        if "progress" in message and time.monotonic() > last_word + _SECONDS_BETWEEN_PROGRESS:
            last_word = time.monotonic()
            task, done, total, _ = message["progress"]
            progress.report(task, round(done / 1e6), round(total / 1e6), "MB")

    # The job removes this file. Variables would stay in the run's folder, which containers see.
    path = f"{vm.transport.folder}/private/weights-{uuid.uuid4().hex}.json"
    program = runtime.python(*runtimes.module("weights"), path, env=_VARIABLES)
    command = runtime.command(program)
    vm.write_private(path, json.dumps(job))
    vm.RobustRemoteCommand(command, on_line=read, limit=_LIMIT, shown_as=f"bring {job['name']}")
    if "error" in outcome:
        place = "" if vm.abilities.is_controller else f"On {vm.name}: "
        raise errors.Benchmarks.PrepareException(place + outcome["error"])
    return dict(outcome["result"])
