"""The server as LoadGen's system under test."""

import json
import math
import threading
from array import array
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import mlperf_loadgen as loadgen

from .answer import Answer
from .pool import Pool
from .request import Prompt, Request

_FEWEST_TOKENS = 2
"""LoadGen logs an error for an answer with fewer."""


class Outcome(NamedTuple):
    log: dict[str, Any]
    """The entries of LoadGen's detailed log."""
    late: dict[str, int]
    """How many answers missed the limit on TTFT, and how many that on TPOT."""
    was_given_up: bool
    mean_ttft_ms: float
    """As the client saw it."""


class Test:
    """One run of LoadGen, which cannot be stopped, and which waits for every query for ever.

    So once a test is spoiled or hopeless, its queries are held back from the server. LoadGen
    gives up when too many are open, and only then are they answered, with nothing.
    """

    def __init__(
        self,
        pool: Pool,
        request: Request,
        prompt_at: Callable[[int], Prompt],
        *,
        users: int | None = None,
        most_late: float = math.inf,
    ) -> None:
        """`users` is the number of streams that Offline keeps open."""
        self._pool, self._request, self._prompt_at = pool, request, prompt_at
        self._users, self._most_late = users, most_late
        self._lock = threading.Lock()
        self._waiting: set[int] = set()
        self._streaming: set[int] = set()
        self._held: list[int] = []
        self._late = {"TTFT": 0, "TPOT": 0}
        self._ttft_seconds = 0.0
        self.error: Exception | None = None
        """Of the client itself. It must not pass through LoadGen's C++."""

    def run(self, settings: Any, samples: int, folder: Path) -> Outcome:
        folder.mkdir(parents=True, exist_ok=True)
        logs = loadgen.LogSettings()
        logs.log_output.outdir, logs.enable_trace = str(folder), False
        library = loadgen.ConstructQSL(samples, samples, lambda _: None, lambda _: None)
        system = loadgen.ConstructFastSUT(self._issue, self._flush)
        pool = self._pool
        pool.on_first_token, pool.on_end = self._first_token, self._end
        # By default a stray audit.config in the working folder would change the test.
        loadgen.StartTestWithLogSettings(system, library, settings, logs, "")
        pool.on_first_token = pool.on_end = None
        loadgen.DestroyFastSUT(system)
        loadgen.DestroyQSL(library)
        lines = (folder / "mlperf_log_detail.txt").read_text(errors="replace").splitlines()
        entries = (json.loads(line.removeprefix(":::MLLOG"), strict=False) for line in lines)
        log = {entry["key"]: entry["value"] for entry in entries}
        mean_ttft_ms = 1000 * self._ttft_seconds / max(pool.tally.requests, 1)
        is_whole = self._users or (log["result_min_duration_met"] and log["result_min_queries_met"])
        was_given_up = bool(self._held) or not is_whole
        return Outcome(log, self._late, was_given_up, mean_ttft_ms)

    @property
    def _is_spoiled(self) -> bool:
        return bool(self.error) or self._pool.tally.is_spoiled

    def _issue(self, ids: list[int], indexes: list[int]) -> None:
        issued = monotonic()
        with self._lock:
            self._waiting.update(ids)
        if self._is_spoiled or max(self._late.values()) > self._most_late:
            self._held += ids
            return
        queries = zip(ids, map(self._prompt_at, indexes), strict=True)
        try:
            if self._users:
                self._pool.keep_busy(queries, self._users)
            else:
                for query, prompt in queries:
                    self._pool.submit(query, prompt, issued)
        except Exception as error:
            self.error = error

    def _flush(self) -> None:
        """After an overload the open requests run on, so that the next test finds none."""
        with self._lock:
            self._answer_with_nothing(list(self._waiting) if self._is_spoiled else self._held)

    def _answer_with_nothing(self, ids: list[int]) -> None:
        responses = [loadgen.QuerySampleResponse(each, 0, 0, _FEWEST_TOKENS) for each in ids]
        self._waiting.difference_update(ids)
        loadgen.FirstTokenComplete(responses)
        loadgen.QuerySamplesComplete(responses)

    def _first_token(self, query: int) -> None:
        with self._lock:
            if query not in self._waiting:
                return
            self._waiting.remove(query)
        self._streaming.add(query)
        loadgen.FirstTokenComplete([loadgen.QuerySampleResponse(query, 0, 0)])

    def _end(self, query: int, answer: Answer) -> None:
        if query not in self._streaming:
            return
        self._streaming.remove(query)
        ttft_ms, tpot_ms = milliseconds(answer)
        self._ttft_seconds += ttft_ms / 1000
        self._late["TTFT"] += ttft_ms > self._request.ttft_limit_ms
        self._late["TPOT"] += tpot_ms > self._request.tpot_limit_ms
        text = array("B", answer.text.encode())  # Only in accuracy mode is there any.
        tokens = _FEWEST_TOKENS if answer.output_tokens is None else answer.output_tokens
        response = loadgen.QuerySampleResponse(query, *text.buffer_info(), tokens)
        loadgen.QuerySamplesComplete([response])


def milliseconds(answer: Answer) -> tuple[float, float]:
    """TTFT and TPOT as LoadGen takes them: the last token counts when the stream has ended."""
    first, gaps = answer.first or answer.ended, max((answer.output_tokens or 0) - 1, 1)
    return 1000 * (first - answer.scheduled), 1000 * (answer.ended - first) / gaps
