"""Serves a language model, and finds what a million tokens cost at a speed that users accept."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.comparability import set_scale
from accelbench.benchmarks.serving import client, mlperf, plan, server, server_checks
from accelbench.benchmarks.serving.engine_options import EngineOptions
from accelbench.benchmarks.serving.load_options import LoadOptions
from accelbench.benchmarks.serving.measurement import Measurement
from accelbench.benchmarks.serving.models import ModelOptions
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.options import declared
from accelbench.config.specs import RunSpec
from accelbench.parallel import in_parallel
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

BENCHMARK_NAME = "llm_serving"
BENCHMARK_CONFIG = """
llm_serving:
  description: Serves a language model, and reports its speed and the price of a million tokens.
  vm_groups:
    default:
      vm_spec:
        GCP: {machine_type: a2-highgpu-1g, boot_disk_size: 200}
        AWS: {machine_type: g6e.2xlarge, zone: us-west-2, boot_disk_size: 200}
"""
MAIN_METRICS = (
    *("best_output_throughput", "best_cost_per_million_output_tokens", "output_throughput"),
    *("ttft_p50", "ttft_p99", "tpot_p50", "tpot_p99", "rougeL"),
)
_CLIENT_MINUTES = 2


@dataclass(frozen=True)
class Options(mlperf.ScenarioOptions, LoadOptions, ModelOptions, EngineOptions):
    """Flags of llm_serving."""


def CheckPrerequisites(config: RunSpec) -> None:
    plan.check(config)
    if config.options.url:
        _refuse_flags_of_our_server(config.options)
    else:
        server_checks.check(config, partial(plan.workload, config))
    client.check(config)


def _refuse_flags_of_our_server(options: Options) -> None:
    for flag, each in (declared(EngineOptions) | declared(ModelOptions)).items():
        if each.field != "model" and getattr(options, each.field) != each.default:
            raise errors.Config.InvalidValue(
                f"--{flag} is for a server that we start, and not for --llm_serving_url."
            )


def OtherData(config: RunSpec) -> list[tuple[Source, list[File]]]:
    """Here the network may be used, so a model that is missing or too large is refused."""
    if config.options.url:
        return mlperf.other_data(config)
    model = server_checks.other_data(config, partial(plan.workload, config))
    return model + mlperf.other_data(config)


def ExpectedMinutes(config: RunSpec) -> float:
    setup = _CLIENT_MINUTES if config.options.url else server_checks.setup_minutes(config)
    return setup + config.lifecycle.minutes_of_runs(plan.expected_minutes(config))


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    options = spec.options
    workload = plan.workload(spec.config, not options.url and server.has_accelerator(spec))
    spec.concurrencies, spec.limits = workload.concurrencies, tuple(workload.limits)
    spec.run_labels |= _labels(spec.config, workload)
    set_scale(spec, workload.scale, mlperf.why_not_comparable(spec, workload))
    steps = _find_server, client.prepare
    endpoint, load = in_parallel(lambda prepare: prepare(spec, workload), steps)
    spec.request = endpoint | load


def _find_server(spec: BenchmarkSpec[Options], workload: Workload) -> dict[str, Any]:
    if url := spec.options.url:
        spec.accelerators_used = ()  # Those here need not be the ones that serve.
        return {"url": plan.base_url(url), "model": spec.options.model}
    server.prepare(spec, workload)
    return dict(spec.endpoint)


def _labels(config: RunSpec, workload: Workload) -> dict[str, Any]:
    step, options = mlperf.step(config), config.options
    labels: dict[str, Any] = {"scenario": "Concurrency" if step == "point" else step}
    own = plan.prompts(options)
    is_made_up = not (own or options.dataset)
    if own:
        labels["prompts_digest"] = own.digest
    if is_made_up:
        labels["input_tokens"] = workload.lengths.input_tokens
    if not (own and own.has_all_output_tokens):
        usual = plan.output_tokens_of(options, workload.scale)
        labels["output_tokens"] = usual if own else workload.lengths.output_tokens
    if step != "Offline":
        labels["ttft_limit_ms"], labels["tpot_limit_ms"] = (f"{ms:g}" for ms in workload.limits)
    return labels | {"llm_serving_api": plan.api(options), "synthetic_data": is_made_up}


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample | list[Sample]]:
    return Measurement(spec).take()


Resume = Run


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    """Engines and models stay in the machine's cache."""
    if not spec.options.url:
        server.stop(spec)
