"""Sets LoadGen up so that a test can be VALID, and searches for the highest rate that is."""

import math
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mlperf_loadgen as loadgen

from ..data.reporting import say
from ..inference import search
from . import probes
from .answer import Answer
from .faults import TOLERANCE, Fault, faults_of
from .pool import Pool
from .probes import NoNumber
from .request import Prompt, Request
from .system import Outcome, Test
from .tally import Tally

_LEAST_QUERIES = {99: 662, 90: 64}
"""For early stopping to be confident of the percentile, with one query beyond it."""
_TRIALS_SHARE = 0.2
_MADE_UP_SAMPLES = 1024
_ATTEMPTS = 5
_MOST_PATIENCE = 2
"""The search leaves out rates whose test would take so many times `patience_seconds`."""
_HARMLESS_LAG_MS = 10


@dataclass(frozen=True, kw_only=True)
class Settings:
    mode: str = "performance"
    qps: float | None = None
    seconds: float = 600
    trial_seconds: float = 60
    precision: float = 0.02
    """Of the search."""
    streams: int = 1024
    """The most requests that the server is meant to work on at once."""
    patience_seconds: float | None = None
    """If the 99th percentile would take a longer test, the limits hold at the 90th."""

    dataset: str | None = None
    most_articles: int | None = None
    sends_token_ids: bool = False
    sends_whole_sets: bool = False
    """Every article is sent at least once, as the rules ask."""
    benchmark: str | None = None
    """MLPerf's name for the task, if the model is its own."""


class _Passed(NamedTuple):
    rate: float
    percentile: int
    tally: Tally
    logs: dict[Path, bytes]
    """The next test writes over them."""


class Tester:
    """Each scenario returns what it adds to the tally's figures, or raises NoNumber."""

    def __init__(
        self,
        pool: Pool,
        request: Request,
        prompt_at: Callable[[int], Prompt],
        articles: int,
        folder: Path,
    ) -> None:
        self._pool, self._request, self._prompt_at = pool, request, prompt_at
        self._samples, self._folder = articles or _MADE_UP_SAMPLES, folder
        self._asked = Settings(**request.loadgen)
        self._last_trial = ""
        self._percentile = 99
        self._best: _Passed | None = None
        self.is_valid_in_logs = False

        scenario = "Offline" if request.step == "Offline" else "Server"
        self._settings = settings = loadgen.TestSettings()
        settings.FromConfig(os.devnull, "*", scenario)  # For the official seeds.
        settings.scenario = getattr(loadgen.TestScenario, scenario)
        settings.mode = loadgen.TestMode.PerformanceOnly
        settings.performance_sample_count_override = self._samples
        settings.use_token_latencies, settings.server_target_latency_ns = True, 0
        settings.ttft_latency = round(request.ttft_limit_ms * 1e6)
        settings.tpot_latency = round(request.tpot_limit_ms * 1e6)

    def accuracy(self) -> dict[str, Any]:
        self._settings.mode = loadgen.TestMode.AccuracyOnly
        say(note=f"Asking for summaries of {self._samples:,} articles.")
        self._test(Tally(self._request, _faults_of_a_summary), users=self._asked.streams)
        return {}

    def offline(self) -> dict[str, Any]:
        asked, settings, capacity = self._asked, self._settings, self._capacity()
        users = capacity.users
        if not capacity.is_lower_bound:  # The last few percent come with a deep queue.
            users = max(users, min(asked.streams, round(capacity.rate * asked.trial_seconds)))
        settings.min_duration_ms = round(asked.seconds * 1000)
        settings.min_query_count = users
        settings.sample_concatenate_permutation = asked.sends_whole_sets
        rate = capacity.rate * 1.1  # In a short burst the server is not always full.
        for attempt in range(1, _ATTEMPTS + 1):
            say(note=f"Running Offline for at least {asked.seconds:g} s.")
            settings.offline_expected_qps = rate
            log = self._test(Tally(self._request), users=users).log
            if problems := probes.starvation(self._pool.tally):
                raise NoNumber(*problems)
            if self.is_valid_in_logs:
                break
            say(note="It ran faster than expected, and so ended too soon.")
            rate = max(rate, log["result_samples_per_second"]) * (1 + 0.1 * attempt**2)
        return {"streams": users, "is_lower_bound": capacity.is_lower_bound}

    def server(self, alone: list[Answer]) -> dict[str, Any]:
        probes.require_limits_in_reach(self._request, alone)
        if not (rate := self._asked.qps):
            self._search(statistics.median(each.ended - each.scheduled for each in alone))
        elif not self._confirms(rate):
            raise NoNumber(f"{self._last_trial} Lower --llm_serving_qps, or leave it out.")
        if not (best := self._best):
            raise NoNumber(
                f"No rate that was tried met the limits. {self._last_trial} Raise the limits, or "
                "try a lower rate with --llm_serving_qps."
            )
        self._pool.tally, self.is_valid_in_logs = best.tally, True
        for path, content in best.logs.items():
            path.write_bytes(content)
        return {"target_rate": best.rate, "percentile": best.percentile}

    def _search(self, latency: float) -> None:
        """`latency` is that of a lone request, in seconds."""
        asked, most = self._asked, self._capacity().rate
        # In a shorter trial the server never fills, or a growing queue stays within the limit.
        telling = 3 * max(latency, self._request.ttft_limit_ms / 1000)

        def in_trial(rate: float) -> bool:
            longest = max(asked.seconds, _LEAST_QUERIES[90] / rate)
            seconds = max(asked.trial_seconds, min(telling, longest))
            return self._passes(rate, seconds, is_trial=True)

        floor = min(most / 8, 0.25 / latency)  # There nearly every request is alone.
        if asked.patience_seconds:  # The lower the rate, the longer a test takes.
            bearable = _LEAST_QUERIES[90] / (_MOST_PATIENCE * asked.patience_seconds)
            floor = max(floor, min(bearable, most / 3))
        if rate := search.highest(in_trial, 0.8 * most, floor, asked.precision, stride=1.2):
            search.refined(self._confirms, rate, floor, asked.precision)

    def _confirms(self, rate: float) -> bool:
        """A test of full length. The search goes only up from one that passed."""
        if passed := self._passes(rate, self._asked.seconds, is_trial=False):
            logs = {path: path.read_bytes() for path in self._folder.iterdir()}
            self._best = _Passed(rate, self._percentile, self._pool.tally, logs)
        return passed

    def _capacity(self) -> probes.Capacity:
        seconds = self._asked.trial_seconds / 10
        slots = self._asked.streams if self._request.is_cache_off else math.inf  # If it is ours.
        return probes.capacity(self._pool, self._request, self._prompt_at, seconds, slots)

    def _passes(self, rate: float, seconds: float, *, is_trial: bool) -> bool:
        """A trial has too few queries for early stopping, so there the percentile itself counts."""
        most_late = self._set_server(rate, seconds, is_trial=is_trial)
        for is_last in (False, True):
            outcome = self._test(Tally(self._request), most_late=most_late)
            if problems := self._pool.tally.problems(judges_lag=False):
                raise NoNumber(*problems)
            is_met = outcome.log["result_perf_constraints_met"] and not outcome.was_given_up
            passed = bool(is_met and (is_trial or self.is_valid_in_logs))
            # Lag cannot make a trial pass. It can make one fail, and it moves the final figures.
            if (passed and is_trial) or not (problems := self._lag(outcome)):
                break
            if is_last:
                raise NoNumber(*(f"At {rate:,.2f} requests a second: {each}" for each in problems))
            say(note=f"That test is repeated. {problems[0]}")
        self._last_trial = self._describe(rate, outcome, passed=passed)
        say(note=self._last_trial)
        return passed

    def _set_server(self, rate: float, seconds: float, *, is_trial: bool) -> float:
        """Returns how many answers may be late before the test is hopeless."""
        asked, request, settings = self._asked, self._request, self._settings
        is_slow = _LEAST_QUERIES[99] / rate > (asked.patience_seconds or math.inf)
        self._percentile = percentile = 90 if is_slow else 99
        least = math.ceil(_LEAST_QUERIES[percentile] * (_TRIALS_SHARE if is_trial else 1))
        if is_whole := asked.sends_whole_sets and not is_trial:
            least = math.ceil(least / self._samples) * self._samples
        settings.sample_concatenate_permutation = is_whole
        settings.server_target_qps, settings.min_query_count = rate, least
        settings.server_target_latency_percentile = percentile / 100
        settings.min_duration_ms = round(seconds * 1000)
        # With more open than this, answers cannot be within the limits.
        last = self._pool.tally  # Prompts from a file may ask for longer answers.
        tokens = max(request.output_tokens, last.output_tokens / max(last.requests, 1))
        longest_ms = request.ttft_limit_ms + request.tpot_limit_ms * tokens
        settings.server_max_async_queries = _rarely_over(rate * longest_ms / 1000)
        if not is_trial:
            lasting = max(seconds, least / rate)
            say(note=f"Running {request.step} for {lasting:,.0f} s at {rate:,.2f} a second.")
        return max(_rarely_over(rate * seconds), least) * (1 - percentile / 100) + 1

    def _test(self, tally: Tally, **limits: Any) -> Outcome:
        self._pool.tally = tally
        test = Test(self._pool, self._request, self._prompt_at, **limits)
        outcome = test.run(self._settings, self._samples, self._folder)
        self.is_valid_in_logs = outcome.log.get("result_validity") == "VALID"
        if test.error:
            raise test.error
        self._pool.wait()  # It raises if a sender has died.
        probes.require_sound(tally)
        return outcome

    def _lag(self, outcome: Outcome) -> list[str]:
        """The tally starts its clock when LoadGen issues a query, which itself may be late."""
        ms = outcome.log["result_first_token_mean_latency_ns"] / 1e6
        lag_ms = 0 if outcome.was_given_up else ms - outcome.mean_ttft_ms
        if lag_ms <= max(TOLERANCE * ms, _HARMLESS_LAG_MS):
            return self._pool.tally.problems()
        return [
            f"The client fell behind LoadGen's schedule, which moved the mean TTFT of {ms:,.1f} ms "
            f"by {lag_ms:,.1f} ms. Leave it more free cores."
        ]

    def _describe(self, rate: float, outcome: Outcome, *, passed: bool) -> str:
        late = " and ".join(f"{count:,} on {name}" for name, count in outcome.late.items())
        verdict = "passed" if passed else "ended early" if outcome.was_given_up else "failed"
        return (
            f"{rate:,.2f} requests a second {verdict}: of {self._pool.tally.requests:,} answers, "
            f"{late} missed the limit, which holds at the {self._percentile}th percentile."
        )


def _rarely_over(mean: float) -> int:
    """Of a count with Poisson's distribution."""
    return math.ceil(mean + 4 * math.sqrt(mean)) + 4


def _faults_of_a_summary(prompt: Prompt, answer: Answer) -> list[Fault]:
    return [each for each in faults_of(prompt, answer) if each.kind != "cached"]
