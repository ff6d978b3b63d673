"""LoadGen's four scenarios, each with the calibration that makes it VALID."""

import json
import os
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen
import numpy as np

from ..data.reporting import DataError, say
from . import search
from .request import Request
from .system import System

_Log = dict[str, Any]
_Expect = Callable[[float], None]
_Achieved = Callable[[_Log], float]

_ATTEMPTS = 5
_FAST_RATE = 1000
_BYTES_PER_SAMPLE = 300
_CALIBRATION_SECONDS = 1
_SAMPLES_PER_STREAM = 8
_LEAST_QUERIES = {"SingleStream": 64, "MultiStream": 662, "Server": 662}
"""For early stopping to be confident of the percentile, with one query beyond it."""
_LOOSE_BOUND = 10
"""Where the rules set no bound: so many times a batch's time, and at least so many ms."""
_LOWEST_RATE = 8
"""Server's search goes down to this, or to a sixteenth of what the model can do if that is less."""


def run(system: System, request: Request, folder: Path) -> None:
    """The logs in `folder` are those of the last test, which is the one that counts."""
    started, tester = time.monotonic(), Tester(system, request, folder)
    if request.mode == "accuracy":
        tester.accuracy()
    else:
        {"Offline": tester.offline, "Server": tester.server}.get(request.scenario, tester.stream)()
    say(step=["run", time.monotonic() - started, False])


class Tester:
    def __init__(self, system: System, request: Request, folder: Path) -> None:
        self._system, self._request, self._folder = system, request, folder
        self._settings = settings = loadgen.TestSettings()
        settings.FromConfig(os.devnull, "*", request.scenario)  # For the official seeds.
        settings.scenario = getattr(loadgen.TestScenario, request.scenario)
        settings.mode = loadgen.TestMode.PerformanceOnly
        settings.min_query_count = _LEAST_QUERIES.get(request.scenario, request.offline_samples)
        settings.multi_stream_samples_per_query = _SAMPLES_PER_STREAM
        in_memory = min(request.samples_in_memory, system.task.count)
        settings.performance_sample_count_override = in_memory

    def stream(self) -> None:
        is_single = self._request.scenario == "SingleStream"
        samples = 1 if is_single else _SAMPLES_PER_STREAM
        size = min(self._system.batch_size, samples)
        self._system.time(samples % size or size)

        def expect(rate: float) -> None:
            """LoadGen prepares twice the queries that this implies, and stops when time is up."""
            name = "single" if is_single else "multi"
            setattr(self._settings, f"{name}_stream_expected_latency_ns", int(1e9 * samples / rate))

        def achieved(log: _Log) -> float:
            name = "result_mean_latency_ns" if is_single else "result_mean_query_latency_ns"
            return 1e9 * samples / float(log[name])

        self._until_long_enough(expect, achieved, self._calibrated(size, expect, achieved))

    def offline(self) -> None:
        def expect(rate: float) -> None:
            self._settings.offline_expected_qps = rate

        achieved, size = itemgetter("result_samples_per_second"), self._system.batch_size
        self._system.time(size)
        rate = self._request.qps or self._calibrated(size, expect, achieved)
        self._until_long_enough(expect, achieved, rate)

    def server(self) -> None:
        request, size = self._request, self._system.batch_size
        for each in range(1, size):  # A GPU tunes its kernels for each new shape.
            self._system.time(each)
        batch_seconds = self._fastest(size)
        bound_ms = request.bound_ms or _LOOSE_BOUND * max(round(batch_seconds * 1000), 1)
        self._settings.server_target_latency_ns = round(bound_ms * 1e6)
        say(labels={"latency_bound_ms": bound_ms})

        def lasting(seconds: float) -> search.Passes:
            def passes(rate: float) -> bool:
                _require_memory(rate * seconds)
                self._settings.server_target_qps = rate
                log = self._test(seconds)
                tail_ms = log["result_99.00_percentile_latency_ns"] / 1e6
                say(
                    note=f"{rate:,.1f} queries a second for at least {seconds:g} s: "
                    f"{log['result_validity']}, with 99% within {tail_ms:.1f} ms."
                )
                return bool(log["result_validity"] == "VALID")

            return passes

        if request.qps:
            lasting(request.seconds)(request.qps)
            return
        if (least_ms := self._fastest(1) * 1000) > bound_ms:
            raise DataError(
                f"Server is INVALID at any rate: one sample takes {least_ms:.3g} ms, and the bound "
                f"is {bound_ms:g} ms. Choose another scenario, or give --mlperf_inference_latency."
            )
        most = min(size / batch_seconds, 10 * _FAST_RATE)
        floor = min(most / 16, _LOWEST_RATE)
        if rate := search.highest(
            lasting(request.trial_seconds), most / 2, floor, request.precision
        ):
            search.confirmed(lasting(request.seconds), rate, request.precision)

    def accuracy(self) -> None:
        task, size = self._system.task, self._system.batch_size
        self._settings.mode = loadgen.TestMode.AccuracyOnly
        self._settings.server_target_qps = min(size / self._fastest(size), _FAST_RATE)
        self._test(0)
        logged = json.loads((self._folder / "mlperf_log_accuracy.json").read_bytes())
        answers = {
            e["qsl_idx"]: np.frombuffer(bytes.fromhex(e["data"]), np.float32) for e in logged
        }
        if len(answers) != task.count:
            raise DataError(f"LoadGen logged answers to {len(answers)} of {task.count} samples.")
        (self._folder / "accuracy.txt").write_text(f"{task.accuracy(answers)}\n")

    def _fastest(self, size: int) -> float:
        """The best of several, since it is expecting too little that makes a run INVALID."""
        self._system.time(size)
        seconds: list[float] = []
        while len(seconds) < 3 or (sum(seconds) < _CALIBRATION_SECONDS and len(seconds) < 1000):
            seconds.append(self._system.time(size))
        return min(seconds)

    def _calibrated(self, size: int, expect: _Expect, achieved: _Achieved) -> float:
        """In samples a second."""
        rate = size / self._fastest(size)
        if rate < _FAST_RATE and self._request.provider == "cpu":
            return rate
        # Here LoadGen's own work counts, or batches overlap, so only a trial can tell.
        settings, least = self._settings, self._settings.min_query_count
        settings.min_query_count = 2 * size
        expect(min(rate, 10 * _FAST_RATE))
        trial = self._test(self._request.trial_seconds)
        settings.min_query_count = least
        return achieved(trial) * 1.05

    def _until_long_enough(self, expect: _Expect, achieved: _Achieved, rate: float) -> None:
        """A machine that was busy during calibration outruns the queries made for it."""
        for attempt in range(1, _ATTEMPTS + 1):
            _require_memory(rate * self._request.seconds)
            expect(rate)
            say(note=f"Running {self._request.scenario} for at least {self._request.seconds:g} s.")
            log = self._test(self._request.seconds)
            if log["result_validity"] == "VALID":
                return
            say(note="It ran faster than expected, and so ended too soon.")
            rate = max(rate, achieved(log)) * (1 + 0.1 * attempt**2)

    def _test(self, seconds: float) -> _Log:
        self._settings.min_duration_ms = round(seconds * 1000)
        return self._system.test(self._settings, self._folder)


def _require_memory(samples: float) -> None:
    """LoadGen makes every query before it starts."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if samples * _BYTES_PER_SAMPLE > memory:
        raise DataError(
            f"The test would take {samples:,.0f} samples, which is more than LoadGen can keep in "
            f"{memory / 1e9:.0f} GB of memory. Lower --mlperf_inference_seconds."
        )
