"""The client on the machine: its installation, and one step of it."""

import json
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from accelbench import errors, launch, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import messages
from accelbench.benchmarks.serving import mlperf, plan
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.specs import RunSpec
from accelbench.runtimes import Runtime

_KEY_VARIABLE = "ACCELBENCH_SERVER_KEY"
_PACKAGES = {"httptools", "msgspec", "uvloop"}


class Step(NamedTuple):
    result: dict[str, Any]
    """Its `problems` say why it gives no number."""
    folder: Path
    """On the controller, with whatever it wrote."""


def check(config: RunSpec) -> None:
    if config.software.container_image and config.options.url:
        raise errors.Config.InvalidValue(
            "--container_image is the engine's image, and --llm_serving_url starts no engine."
        )
    if not config.software.container_image:
        runtimes.check(config, lambda _: _PACKAGES | mlperf.packages(config))


def _runtime(spec: BenchmarkSpec[Any]) -> Runtime:
    """Every engine meets the same client, so an engine's image never holds it."""
    return runtimes.on_host(spec.vms[0], "serving", mlperf.pins(spec.config))


def prepare(spec: BenchmarkSpec[Any], workload: Workload) -> dict[str, Any]:
    """Returns what all steps' requests have in common, apart from the server."""
    options, [vm] = spec.options, spec.vms
    packages = _PACKAGES | mlperf.packages(spec.config, is_local=vm.abilities.is_controller)
    runtimes.install(spec, [_runtime(spec)], lambda _: packages)
    request = {
        **workload.lengths._asdict(),
        "api": plan.api(options),
        "extra_body": json.loads(options.extra_body or "{}"),
        "is_cache_off": not options.url,
        "checks_answers": options.check_answers,
        "processes": options.client_processes,
        "ttft_limit_ms": workload.limits.ttft_ms,
        "tpot_limit_ms": workload.limits.tpot_ms,
        "loadgen": mlperf.prepare(spec, workload),
    }
    if own := plan.prompts(options):
        own.write(copy := spec.output_folder / "prompts.jsonl")
        request["prompts"] = posixpath.join(vm.transport.folder, copy.name)
        request["output_tokens"] = plan.output_tokens_of(options, workload.scale)
        vm.PushFile(copy, request["prompts"])
        copy.unlink()  # The run's folder may be uploaded, and the prompts may be private.
    return request


def take(spec: BenchmarkSpec[Any], name: str, request: Mapping[str, Any]) -> Step:
    """It rejoins the step, if a dead controller had started it."""
    [vm], runtime, name = spec.vms, _runtime(spec), f"{name}_{spec.run_number}"
    there, here = f"{vm.transport.folder}/{name}", spec.output_folder / name
    key = spec.options.api_key
    program = runtime.python(
        *(*runtimes.module("serving"), json.dumps(request), there),
        env={_KEY_VARIABLE: key.reveal().strip() if key else ""},
    )
    vm.RemoteCommand(["mkdir", "-p", there])
    said = launch.once(
        [runtime], program, name=name, on_line=messages.show_note, shown_as="the client"
    )
    vm.PullFile(spec.output_folder, there)
    last = next((each for each in map(messages.read, reversed(said.splitlines())) if each), {})
    result = last.get("result") or {"problems": [last.get("error", "The client said nothing.")]}
    (here / "result.json").write_text(json.dumps(result, indent=1))
    return Step(result, here)
