"""Adds answers up by MLPerf's definitions, and judges whether they earn a number."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from .answer import Answer
from .distribution import Distribution
from .faults import TOLERANCE, Fault, faults_of
from .request import Prompt, Request

_HARMLESS_LAG_MS = {"mean": 10, "p50": 10, "p90": 25, "p99": 50}
"""A process on a shared core waits about so long for its turn, however little it has to do."""

_LONG_ANSWER_TOKENS = 8
_HOLDING_SECONDS = 0.05

_FindFaults = Callable[[Prompt, Answer], list[Fault]]


class _Figure:
    """A duration as it was measured, and as it may have been without the client's lag."""

    def __init__(self) -> None:
        self.measured, self._unhindered = Distribution(), Distribution()

    def add(self, measured: float, unhindered: float) -> None:
        self.measured.add(measured)
        self._unhindered.add(unhindered)

    def distortion(self, tokens: float = 1) -> str | None:
        """The first statistic that the lag may have moved too far. `tokens` share that lag."""
        if not (count := self.measured.count):
            return None
        measured, unhindered = (
            {**each.summary(), "mean": each.total_ms / count}
            for each in (self.measured, self._unhindered)
        )
        for name, harmless in _HARMLESS_LAG_MS.items():
            if name in measured:
                error = abs(measured[name] - unhindered[name])
                if error > max(TOLERANCE * measured[name], harmless / tokens):
                    return f"{name} of {measured[name]:,.1f} ms by up to {error:,.1f} ms"
        return None


class Tally:
    def __init__(self, request: Request, find_faults: _FindFaults = faults_of) -> None:
        self._request, self._find_faults = request, find_faults
        self.requests = self.input_tokens = self.output_tokens = 0
        self._start, self._end = math.inf, -math.inf
        self._ttft, self._tpot, self._latency = _Figure(), _Figure(), _Figure()
        self._send_lag, self._read_lag = Distribution(), Distribution()
        self._faults: Counter[str] = Counter()
        self._examples: dict[str, Fault] = {}
        self._counts: Counter[str] = Counter()
        self._early_shares = 0.0
        """Of each answer, what came together with its first token."""

    @property
    def is_spoiled(self) -> bool:
        """For certain, whatever is still to come."""
        return bool(self._faults)

    def add(self, prompt: Prompt, answer: Answer) -> None:
        self.requests += 1
        for fault in self._find_faults(prompt, answer):
            self._faults[fault.kind] += 1
            self._examples.setdefault(fault.kind, fault)
        self._start, self._end = min(self._start, answer.scheduled), max(self._end, answer.ended)
        self.input_tokens += answer.input_tokens or 0
        self.output_tokens += answer.output_tokens or 0
        self._counts["chunks"] += answer.chunks
        self._counts["sent again"] += answer.was_sent_again
        self._counts["told of cache"] += answer.cached_tokens is not None
        self._counts["cached"] += answer.cached_tokens or 0
        if answer.first and not answer.failure:
            self._add_times(answer)

    def _add_times(self, answer: Answer) -> None:
        send_lag = answer.sent - answer.scheduled
        self._send_lag.add(send_lag)
        self._read_lag.add(read_lag := max(answer.first_lag, answer.last_lag))
        ttft, latency = answer.first - answer.scheduled, answer.last - answer.scheduled
        self._ttft.add(ttft, unhindered := ttft - send_lag - answer.first_lag)
        self._latency.add(latency, latency - send_lag - answer.last_lag)
        if (tokens := answer.output_tokens or 0) < 2:
            return
        is_long = tokens >= _LONG_ANSWER_TOKENS
        if answer.last == answer.first or (is_long and answer.first_share > 0.75):
            # These tokens were made before the first was seen, so their pace is unknown.
            self._counts["without pace"] += 1
            self._counts["held back"] += is_long and unhindered > _HOLDING_SECONDS
        else:
            if is_long and answer.chunks <= tokens / 2:
                self._early_shares += answer.first_share - 1 / tokens
            decoding = answer.last - answer.first
            self._tpot.add(decoding / (tokens - 1), (decoding + read_lag) / (tokens - 1))

    def problems(self, judges_lag: bool = True) -> list[str]:
        found = [
            f"{count:,} of {self.requests:,} requests {self._examples[kind].told(self._request)}"
            for kind, count in self._faults.most_common()
        ]
        if found:
            return found
        if judges_lag and (distortion := self._distortion()):
            found.append(
                f"The client fell behind, which moved {distortion}. It sent up to "
                f"{self._send_lag.summary()['max']:,.0f} ms late, and read up to "
                f"{self._read_lag.summary()['max']:,.0f} ms late. Leave it more free cores, or "
                "raise --llm_serving_client_processes."
            )
        if (held := self._counts["held back"]) > self.requests / 2:
            found.append(
                f"{held:,} of {self.requests:,} answers came all at once, so neither the first "
                "token nor the pace of the others could be timed. Turn off buffering in the "
                "server, and in any proxy before it."
            )
        elif judges_lag and self._early_shares > TOLERANCE * self.requests:
            found.append(
                f"About {self._early_shares / self.requests:.0%} of each answer came together with "
                "its first token, so TPOT would be that much too low. Have the server send "
                "smaller chunks, or ask for longer answers."
            )
        return found

    def _distortion(self) -> str | None:
        gaps = max(self.output_tokens / max(self.requests, 1) - 1, 1)
        found = {
            "TTFT": self._ttft.distortion(),
            "TPOT": self._tpot.distortion(gaps),
            "latency": self._latency.distortion(),
        }
        return next((f"the {name} {each}" for name, each in found.items() if each), None)

    def facts(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "send_lag_ms": self._send_lag.summary(),
            "read_lag_ms": self._read_lag.summary(),
            "reports_cached_tokens": counts["told of cache"] > 0,
            "cached_tokens": counts["cached"],
            "chunks": counts["chunks"],
            "answers_without_tpot": counts["without pace"],
            "requests_sent_again": counts["sent again"],
        }

    def figures(self) -> dict[str, Any]:
        """Only for a tally without problems."""
        to_unix = time.time() - time.monotonic()
        return {
            "start": self._start + to_unix,
            "end": self._end + to_unix,
            "seconds": self._end - self._start,
            "requests": self.requests,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "ttft_ms": self._ttft.measured.summary(),
            "tpot_ms": self._tpot.measured.summary(),
            "latency_ms": self._latency.measured.summary(),
        }

    def result(self, **facts: object) -> dict[str, Any]:
        problems = self.problems()
        figures = {} if problems else self.figures()
        return {"problems": problems, **figures, "facts": {**self.facts(), **facts}}
