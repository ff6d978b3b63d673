"""Made-up runs of llm_serving, through its real samples and the real collector."""

import functools
import uuid

from accelbench.benchmarks.serving import samples
from accelbench.benchmarks.serving.lengths import SERVER_LIMITS
from accelbench.results import records
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.status import RunResult, Status
from accelbench.runner.collector import Collector
from accelbench.sample import Sample
from tests.lab.replay import planned
from tests.results.history.made import START

USERS = (1, 4, 16, 64, 256)
SPOILER = "3 of 160 streams were cut short."
_LABELS = {
    "engine": "vllm",
    "engine_version": "0.27.1",
    "quantization": "bf16",
    "chips": 1,
    "model": "Qwen/Qwen3-8B",
    "model_revision": "b968826",
    "scale": "short",
    "scenario": "Concurrency",
    "input_tokens": 1024,
    "output_tokens": 256,
    "ttft_limit_ms": 2000,
    "tpot_limit_ms": 100,
    "comparable": False,
}


@functools.cache
def _collector(*flags):
    [(run, benchmark)] = planned("--benchmarks=llm_serving", "--cloud=Local", *flags)
    return Collector(run, benchmark, None, RunResult(run.name, run.uid, {}, Status.SUCCEEDED))


def _figures(users, pace):
    """At a pace of 1, 64 users are the most that meet the limits, with 2,500 tokens a second."""
    tpot, ttft = (9.6 + users / 4) / pace, (40 + 10 * users) / pace
    percentiles = {"ttft_ms": ttft, "tpot_ms": tpot, "latency_ms": ttft + 255 * tpot}
    return {
        **{name: {"p50": ms, "p90": 1.1 * ms, "p99": 1.2 * ms} for name, ms in percentiles.items()},
        "requests": users,
        "input_tokens": 1024 * users,
        "output_tokens": 256 * users,
        "seconds": 256 * tpot / 1000,
        "rate": 9,
    }


def add(
    history,
    command,
    machine,
    *flags,
    pace=1,
    usd=None,
    users=USERS,
    spoiled=(),
    when=START,
    **labels,
):
    """A machine whose name has a dash is rented. Another is the user's own."""
    limits = None if labels.get("scenario") == "Offline" else SERVER_LIMITS
    if "scenario" not in labels:
        flags += (f"--llm_serving_concurrency={','.join(map(str, users))}",)
    points = [
        samples.Point(None if "scenario" in labels else each, _figures(each, pace), limits, usd, 1)
        for each in users
        if each not in spoiled
    ]
    found = [sample for point in points for sample in point.samples()]
    found += [samples.spoiled(each, [SPOILER]) for each in spoiled]
    if best := samples.best(points, spoiled):
        found += samples.best_samples(best)
    collector, run = _collector(*flags), f"{command}-{uuid.uuid4()}"
    found = [*collector.marked(found), Sample("hourly_price", usd, "USD/hour")]
    dated = [each._replace(timestamp=when + index / 100) for index, each in enumerate(found)]
    hardware = {"machine_type" if "-" in machine else "gpu_name": machine}
    labelled = collector.label(dated, run, hardware, _LABELS | labels)
    history.add(map(records.collapsed, labelled), UNFINISHED)
    history.finish(Run(run, "llm_serving", when, "SUCCEEDED", None, {}, {}))


def add_race(history, suffix="", **more):
    """`suffix` goes into text that a server or a user could have written."""
    for machine, engine, version, quantization, pace, usd in (
        ("a3-highgpu-1g", "vllm", "0.27.1", "bf16", 2, 6.3),
        ("a3-highgpu-1g", "vllm", "0.27.1", "fp8", 2.8, 6.3),
        ("a3-highgpu-1g", "sglang", "0.5.17", "bf16", 2.2, 6.3),
        ("a2-highgpu-1g", "vllm", "0.27.1", "bf16", 1, 1.8),
        ("g2-standard-8", "vllm", "0.27.1", "bf16", 0.1, 0.48),
    ):
        labels = {
            "engine": engine,
            "engine_version": version + suffix,
            "quantization": quantization,
        }
        flag = f"--llm_serving_engine={engine}"
        add(history, "race1", machine, flag, pace=pace, usd=usd, **labels, **more)
