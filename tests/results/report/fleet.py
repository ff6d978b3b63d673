"""Made-up nights of a GPU suite, with labels as the runner writes them."""

import math
import random
from dataclasses import asdict

from accelbench.results import night as nights
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.night import Entry, Night
from accelbench.results.regressions.analysis import analyse
from accelbench.results.report import page
from tests.results.history.made import DAY, START, sample

# Model, machine, seconds to train, dollars an hour.
SETUPS = (
    ("resnet", "a3-highgpu-8g", 850, 88.5),
    ("resnet", "a2-highgpu-8g", 1750, 29.4),
    ("resnet", "v6e-8", 1320, 21.6),
    ("unet3d", "a3-highgpu-8g", 790, 88.5),
    ("unet3d", "a2-highgpu-8g", 1480, 29.4),
)
HOSTILE = """=1|"'</script><img src=x><a href="x">*a*</a>&lt;%{x}$y$\x1b"""
_TARGETS = {"resnet": 0.759, "unet3d": 0.908}


def report(history, count):
    """The summary and the page's path, on the morning after that many nights."""
    now, path = START + (count - 1) * DAY + 7 * 3600, history.path.with_name("report.html")
    analysis = analyse(history, now=now)
    return page.write(history, analysis, now=now, html_path=path, markdown_path=None), path


def play(history, count, suffix=""):
    """A new driver slows the first set-up for the last six nights, and the last run is lost.

    `suffix` goes into every text that a user could have written.
    """
    noise = random.Random(1)
    for day in range(count):
        started = START + day * DAY + 3600
        night = Night(
            f"gpu.yaml{suffix}", f"{noise.getrandbits(32):08x}", started, started + 9000, 130
        )
        for index, (model, machine, seconds, price) in enumerate(SETUPS):
            is_slow = index == 0 and day >= count - 6 > 0
            seconds *= noise.gauss(1, 0.006) * (1.08 if is_slow else 1)
            seconds *= 0.94 if index == 2 and day >= count - 12 > 0 else 1
            run = f"{night.run_uri}-{noise.getrandbits(64):016x}"
            labels = {
                "tpu_type" if machine.startswith("v") else "machine_type": machine + suffix,
                "mlperf_benchmark": model + suffix,
                "nvidia_driver_version": ("580.65.06" if is_slow else "570.172.08") + suffix,
                "scale": "full",
                "comparable": index != 4,
            }
            if index == 4:
                labels["not_comparable_reason"] = f"the page cache could not be cleared{suffix}"
                labels["warning"] = f"GPU 3 was throttled for 4% of the time{suffix}"
            cost = (seconds + 520) * price / 3600
            rows = _rows(model, seconds, cost, index, noise, suffix) if day >= count - 2 else ()
            main = [
                ("time_to_train", seconds, "seconds"),
                ("speed", 4.5e7 / seconds, "samples/sec" + suffix),
            ]
            samples = []
            for metric, value, unit, own in [*((*m, {"main_metric": True}) for m in main), *rows]:
                keys = {"series_keys": "mlperf_benchmark,scale"}
                each = sample(day, value, metric, unit, run, "mlperf", **labels | own | keys)
                samples.append(each | {"timestamp": each["timestamp"] + len(samples)})
            history.add(samples, UNFINISHED)
            history.finish(Run(run, "mlperf", started, "SUCCEEDED", None, {}, {}))
            name = f"{model} on {machine}{suffix}"
            night.entries.append(Entry(name, "mlperf", "SUCCEEDED", None, run, seconds + 520, cost))
        if day == count - 1:
            why = f"us-central1-a has no L4 free. Tried 3 zones; add more with --zone.{suffix}"
            run = f"{night.run_uri}-{noise.getrandbits(64):016x}"
            history.finish(
                Run(run, "mlperf_inference", started, "FAILED", why, {"cloud": "GCP"}, {})
            )
            night.entries.append(
                Entry(f"inference on g2-standard-8{suffix}", "mlperf_inference", "FAILED", why, run)
            )
        history.note(nights.KIND, night.run_uri, asdict(night), started)


def _rows(model, seconds, cost, index, noise, suffix):
    target = _TARGETS[model]
    yield "eval_target", target, "", {}
    for step in range(1, 10):
        share = (1 - math.exp(-step / (2.6 + index / 3))) / (1 - math.exp(-9 / (2.6 + index / 3)))
        yield "eval_accuracy", (target + 0.002) * share, "", {"epoch_num": step * 4}
    stages = {
        "provision": 95 + 20 * index,
        "prepare": 340 - 20 * index,
        "run": seconds,
        "cleanup": 5,
    }
    for stage, billed in (stages | {f"teardown{suffix}": 80}).items():
        yield "billed_time", billed, "seconds", {"stage": stage}
    yield "cost", cost, "USD", {}
    yield "cost_per_converged_result", cost, "USD", {}
    yield "input_wait", noise.uniform(0.2, 3), "%", {}
    if index != 2:
        yield "gpu_utilization", noise.uniform(88, 98), "%", {}
        yield "gpu_power", noise.uniform(350, 620), f"W{suffix}", {}
        yield "gpu_peak_memory", noise.uniform(30_000, 39_000), "MiB", {}
        yield "gpu_peak_temperature", noise.randrange(62, 80), "C", {}
        yield "power_limited_time", 612, "seconds", {}
        yield "throttled_time", 59 * (index == 4), "seconds", {}
        yield "energy_to_train", seconds * 3600, "J", {}
