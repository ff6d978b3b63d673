"""The score of an inference result: which figure counts, and whether it stands."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from accelbench.mlperf import accuracy, endpoints, inference_rules, loadgen, rounds, text
from accelbench.mlperf.inference_rules import P90, SAMPLES, TOKENS, Benchmark, Bounds, Model, Score
from accelbench.mlperf.loadgen import Run
from accelbench.mlperf.verdict import RunFiles, Verdict, copies, disagreements, merged

_UNMET = {
    "Performance constraints": "its tail latency was over the bound",
    "Min duration": "it ran for less than its minimum duration",
    "Min queries": "it issued fewer than its minimum of queries",
    "Early stopping": "it had too few queries within the bound for confidence in the percentile",
}
_SCENARIO_FOLDERS = {
    **{name.lower(): name for name in inference_rules.SCORES},
    **dict.fromkeys(("interactive", "online"), "Server"),
}
_EARLY_SERVER_RUNS = 5
_SAMPLES_IN_A_QUERY = 8
_TAIL = 0.99
_MOST_FAILED = 0.01  # Beyond it, the 99th percentile would be a sample that got no answer.


class Submission(NamedTuple):
    """What no log says of a result, and the folders of a submission do."""

    benchmark: Benchmark | None = None
    scenario: str | None = None
    is_interactive: bool = False
    is_open: bool = False

    @classmethod
    def around(cls, path: Path) -> "Submission":
        """The layout is DIVISION/SUBMITTER/results/SYSTEM/MODEL/SCENARIO/performance/run_N."""
        folders = [each.name.lower() for each in Path(os.path.abspath(path)).parents]
        near = [name for name in folders if not re.fullmatch(r"test\d\d", name)][:4]
        within = (n for n in near if not re.fullmatch(r"performance|accuracy|run_\d+", n))
        return cls(
            inference_rules.benchmark_in(near),
            _SCENARIO_FOLDERS.get(next(within, "")),
            any("interactive" in name for name in near),
            ("results", "open") in zip(folders, folders[2:], strict=False),
        )


@dataclass
class _Entry:
    path: Path
    run: Run = field(default_factory=Run)
    failures: list[str] = field(default_factory=list)
    """Each rules out a score."""
    remarks: list[str] = field(default_factory=list)
    score: float | None = None

    @property
    def has_results(self) -> bool:
        return bool(self.run.validity or self.run.is_endpoints)

    def as_json(self) -> dict[str, Any]:
        return {
            "file": str(self.path),
            "valid": self.score is not None,
            "score": self.score,
            "loadgen_result": self.run.validity,
            "loadgen_mode": self.run.mode,
            # An INVALID run's rates are no result. Its latencies help to see what went wrong.
            "metrics": {
                name: value
                for name, value in self.run.metrics.items()
                if self.score is not None or not name.endswith("per_second")
            },
            "problems": self.failures + self.remarks,
        }


def score(
    runs: Sequence[RunFiles],
    submission: Submission,
    accuracy_report: Path | None = None,
    asked_round: str | None = None,
) -> Verdict:
    """`runs` are the performance runs of one model in one scenario: mostly a single one."""
    entries = [_read(files, submission) for files in runs]
    benchmark = submission.benchmark
    verdict = Verdict("inference", benchmark and benchmark.name)
    verdict.problems += disagreements({"scenario": [entry.run.scenario for entry in entries]})
    lead = next((entry for entry in entries if entry.has_results), None)
    if lead:
        _judge_runs(verdict, entries, lead, submission, asked_round)
    elif accuracy_report and benchmark:
        verdict.round = rounds.choose(
            "inference", asked_round, benchmark.rounds, accuracy_report, None
        )
    if not entries:
        verdict.problems.append("There is no performance run, only an accuracy report.")
    own = [(_name(entry, entries), entry.failures + entry.remarks) for entry in entries]
    verdict.problems += merged(own)
    if accuracy_report:
        _judge_accuracy(verdict, accuracy_report, submission)
    verdict.runs = [entry.as_json() for entry in entries]
    return verdict


def _name(entry: _Entry, entries: Sequence[_Entry]) -> str:
    return entry.path.name if len(entries) == 1 else entry.path.parent.name


# Reading


def _read(files: RunFiles, submission: Submission) -> _Entry:
    if files.is_endpoints:
        return _read_endpoints(files.path, submission)
    found, causes = files.read(loadgen.read_summary, loadgen.read_detail)
    entry = _Entry(files.path, remarks=causes)
    if not (results := [run for run in found if run.validity]):
        cause = "; ".join(entry.remarks) or _why_no_result(found[-1])
        entry.failures, entry.remarks = [f"no result: {cause}"], []
        entry.run.mode = found[-1].mode if found else None
        return entry
    first, last = results[0], results[-1]
    # The summary's figures are the published ones: the detailed log rounds some to six digits.
    entry.run = replace(
        first,
        metrics=last.metrics | first.metrics,
        counts_tokens=first.counts_tokens or last.counts_tokens,
        errors=found[-1].errors,
        date=found[-1].date,
    )
    if not _agree(first, last):
        entry.failures.append("no result: the summary and the detailed log are of different runs")
    elif first.validity != "VALID":
        unmet = [_UNMET[name] for name, is_met in first.conditions.items() if not is_met]
        advice = f". LoadGen advises: {' '.join(first.advice)}" if first.advice else ""
        entry.failures.append(f"INVALID: {'; '.join(unmet) or 'LoadGen names no cause'}{advice}")
    entry.remarks += [f"LoadGen logged an error: {error}" for error in entry.run.errors]
    return entry


def _read_endpoints(path: Path, submission: Submission) -> _Entry:
    try:
        run = endpoints.read(path)
    except text.Unreadable as error:
        return _Entry(path, failures=[f"no result: {error}"])
    run.scenario = run.scenario or submission.scenario
    if not run.scenario:
        cause = "its load is that of no MLPerf scenario, and its folder names none"
        return _Entry(path, failures=[f"no result: {cause}"])
    entry = _Entry(path, run)
    if failed := run.metrics.get("samples_failed"):
        issued = run.metrics["samples_issued"]
        problems = entry.failures if failed > issued * _MOST_FAILED else entry.remarks
        problems.append(f"{failed:,.0f} of its {issued:,.0f} samples failed")
    return entry


def _why_no_result(detail: Run) -> str:
    if detail.mode == loadgen.ACCURACY_MODE:
        return loadgen.ONLY_ACCURACY
    if not detail.is_plain_text:
        return "the test did not finish, or its log is cut short"
    return "before v1.0 the results are only in mlperf_log_summary.txt"


def _agree(summary: Run, detail: Run) -> bool:
    shared = summary.metrics.keys() & detail.metrics.keys()
    compared = {name for name in shared if name.endswith(("samples_per_second", "_per_query"))}
    return (summary.scenario, summary.validity) == (detail.scenario, detail.validity) and all(
        math.isclose(summary.metrics[name], detail.metrics[name], rel_tol=1e-4, abs_tol=0.01)
        for name in compared | (shared & {P90.metric, TOKENS.metric})
    )


def _is_same_run(one: _Entry, other: _Entry) -> bool:
    return (
        one.has_results
        and other.has_results
        and _agree(one.run, other.run)
        and all(
            other.run.metrics.get(name) == value
            for name, value in one.run.metrics.items()
            if name.startswith("latency_")
        )
    )


# Performance


def _judge_runs(
    verdict: Verdict,
    entries: Sequence[_Entry],
    lead: _Entry,
    submission: Submission,
    asked_round: str | None,
) -> None:
    run, benchmark = lead.run, submission.benchmark
    of_format = _rounds_of_format(run)
    of_seed = inference_rules.ROUND_OF_SEED.get(run.seed or 0)
    possible = [name for name in of_format if benchmark and name in benchmark.rounds]
    if not possible or (of_seed and of_seed not in possible):
        possible = of_format
    verdict.round = rounds.choose("inference", asked_round, possible, lead.path, run.date, of_seed)
    round_name = verdict.round.name
    model = benchmark.rules(round_name) if benchmark else None

    # MultiStream became another test in v2.0, so there the wrong round gives nonsense.
    if run.scenario == "MultiStream" and (round_name < "2.0") != (of_format[0] < "2.0"):
        lead.failures.append("no result: that round's MultiStream is another test")
    for entry in (entry for entry in entries if entry.has_results):
        entry.remarks += _breaches(entry.run, round_name, model)
        late = (
            _latency_breaches(entry.run, round_name, model, submission.is_interactive)
            if model
            else ()
        )
        # LoadGen's verdict decides on the score. The endpoints client has none, so the bounds do.
        (entry.failures if entry.run.is_endpoints else entry.remarks).extend(late)
    _score(verdict, entries, run, round_name, model, submission.scenario)
    if run.scenario == "Server" and run.counts_tokens and not model:
        verdict.notes += _token_bounds(run)

    scenario, filed_as = verdict.details.get("scenario"), submission.scenario
    if scenario and filed_as and scenario != filed_as:
        verdict.problems.append(
            f"Its folder is for {filed_as}, and no such score can be derived from this "
            f"{scenario} run."
        )
    if run.is_endpoints and model and model.name not in inference_rules.ENDPOINTS_MODELS:
        verdict.problems.append(f"The rules accept only LoadGen's results for {model.name}.")
    if round_name not in of_format:
        span = " to ".join(dict.fromkeys((of_format[0], of_format[-1])))
        verdict.problems.append(f"The log is of round {span}, not {asked_round}.")
    if benchmark and model and round_name not in benchmark.rounds and not submission.is_open:
        nearest = min(max(round_name, model.first_round), model.last_round)
        verdict.problems.append(
            f"Round {round_name} does not have {benchmark.name}. The rules are those of round "
            f"{nearest}."
        )


def _token_bounds(run: Run) -> list[str]:
    """Without a model's rules, only these tell Server from Interactive."""
    kinds = ("first_token_latency", "time_per_output_token")
    ttft, tpot = (run.metrics.get(f"target_{kind}_ns", 0) / 1e6 for kind in kinds)
    note = f"LoadGen's bounds were {ttft:g} ms to the first token, and {tpot:g} ms for each other."
    return [note] if ttft and tpot else []


def _rounds_of_format(run: Run) -> list[str]:
    if run.is_endpoints:
        return rounds.between("inference", "6.1", "9")
    if run.mode == "Performance":
        return rounds.between("inference", "0.5", "0.7")
    if "Early stopping" not in run.conditions:
        return rounds.between("inference", "1.0", "1.1")
    return rounds.between("inference", "4.0" if TOKENS.metric in run.metrics else "2.0", "9")


def _score(
    verdict: Verdict,
    entries: Sequence[_Entry],
    lead: Run,
    round_name: str,
    model: Model | None,
    filed_as: str | None,
) -> None:
    scenario = (lead.scenario or "").removesuffix("Free")
    if scenario not in inference_rules.SCORES:
        verdict.problems.append(f"'{scenario}' is not one of LoadGen's scenarios.")
        return
    kind = _kind_of_score(lead, scenario, round_name, model)
    if kind == TOKENS and not (lead.counts_tokens or TOKENS.metric in lead.metrics):
        kind = inference_rules.score_of(scenario, round_name)
        verdict.notes.append("The run counted no tokens, so its score is not in MLPerf's unit.")
    if filed_as and _derive(lead, filed_as, round_name):
        verdict.notes.append(f"Derived from a {scenario} run, as an edge submission may do.")
        scenario, kind = filed_as, inference_rules.score_of(filed_as, round_name)
        for entry in entries:
            entry.run.metrics[kind.metric] = _derive(entry.run, filed_as, round_name)
    verdict.unit = kind.unit
    verdict.details |= {"scenario": scenario, "metric": kind.metric}
    verdict.details["lower_is_better"] = kind.is_lower_better
    for entry in entries:
        value = entry.run.metrics.get(kind.metric, 0)
        if not entry.failures and not 0 < value < math.inf:
            entry.failures.append(f"no result: it has no {kind.metric}, as round {round_name} asks")
        entry.score = None if entry.failures else value
    _take_the_worst(verdict, entries, kind, scenario == "Server" and round_name < "1.0")


def _take_the_worst(
    verdict: Verdict, entries: Sequence[_Entry], kind: Score, takes_five: bool
) -> None:
    repeats = copies(entries, _is_same_run)
    for copy, original in repeats:
        copy.remarks.append(f"a copy of {_name(original, entries)}, so it does not count")
    count = len(entries) - len(repeats)
    if takes_five and count < _EARLY_SERVER_RUNS:
        shortfall = f"A submission to that round took five Server runs, not {count}."
        (verdict.problems if repeats else verdict.notes).append(shortfall)
    scores = [entry.score for entry in entries if entry.score is not None]
    if len(scores) == len(entries) and not verdict.problems:
        verdict.score = max(scores) if kind.is_lower_better else min(scores)
    if count > 1:
        verdict.notes.append(f"The worst of {count} runs, all of which must be VALID.")


def _kind_of_score(run: Run, scenario: str, round_name: str, model: Model | None) -> Score:
    if model and scenario in model.scores:
        return model.scores[scenario]
    if run.is_endpoints:
        usual = inference_rules.ENDPOINTS_SCORES[scenario]
    else:
        usual = inference_rules.score_of(scenario, round_name)
    if scenario == "SingleStream" and run.counts_tokens:  # It has no estimate for a whole query.
        return P90
    has_tokens = run.counts_tokens or TOKENS.metric in run.metrics
    return TOKENS if has_tokens and not model and usual.unit == SAMPLES.unit else usual


def _derive(run: Run, scenario: str, round_name: str) -> float:
    """The score that a run of one scenario earns in another, or 0 if the rules allow none."""
    metrics, is_modern = run.metrics, round_name >= "2.0"
    match run.scenario, scenario:
        case "SingleStream", "Offline":
            return metrics.get("queries_per_second", 0)
        case "SingleStream", "MultiStream" if is_modern:
            return metrics.get("early_stopping_p99_latency_ns", 0) * _SAMPLES_IN_A_QUERY
        case "MultiStream", "Offline" if is_modern and metrics.get("query_latency_mean_ns"):
            samples = metrics.get("samples_per_query", _SAMPLES_IN_A_QUERY)
            return samples / metrics["query_latency_mean_ns"] * 1e9
    return 0


def _breaches(run: Run, round_name: str, model: Model | None) -> Iterator[str]:
    """VALID only says that a run met its own settings. These are the rules' settings."""
    least = inference_rules.least_seconds(round_name)
    for name, what in (
        ("min_duration_ms", "minimum duration was set to"),
        ("duration_ms", "duration was"),
    ):
        seconds = run.metrics.get(name, math.inf) / 1000
        if seconds < least and (not model or model.has_least_duration):
            yield f"its {what} {seconds:g} s, and the rules ask for {least} s"
    wants_tokens = model and model.scores.get(run.scenario or "") == TOKENS
    if wants_tokens and run.counts_tokens is False and TOKENS.metric not in run.metrics:
        yield "LoadGen was not set to count tokens, and the rules ask for it"
    share = run.metrics.get("target_percentile", _TAIL)
    if run.scenario == "Server" and run.counts_tokens and share < _TAIL:
        yield f"its bounds were for {share:.0%} of the queries, and the rules ask for {_TAIL:.0%}"


def _latency_breaches(
    run: Run, round_name: str, model: Model, is_interactive: bool
) -> Iterator[str]:
    """Where the latencies, or the bounds that LoadGen held them to, are beyond the rules'."""
    scenario = "Interactive" if is_interactive and run.scenario == "Server" else run.scenario
    bounds = model.bounds.get(scenario or "") or model.bounds.get(run.scenario or "", Bounds())
    if run.is_endpoints and bounds.first_token_latency:
        bounds = bounds._replace(latency=None)
    for kind, bound in bounds._asdict().items():
        measured_kind = "query_latency" if run.scenario == "MultiStream" else kind
        measured = run.metrics.get(f"{measured_kind}_p99_ns")
        setting = run.metrics.get(f"target_{kind}_ns")
        # From v2.0, early stopping vouches for a query's latency, against the bound that was set.
        is_by_setting = kind == "latency" and round_name >= "2.0" and not run.is_endpoints
        what = kind.replace("_", " ")
        if not bound:
            continue
        if measured and not is_by_setting:
            if (ms := measured / 1e6) > bound:
                yield f"its 99th percentile {what} was {ms:g} ms, and the rules allow {bound} ms"
        elif setting and (ms := setting / 1e6) > bound:
            yield f"its bound on {what} was set to {ms:g} ms, and the rules ask for {bound} ms"
        elif run.is_endpoints:
            yield f"it did not measure its {what}, which the rules bound at {bound} ms"


# Accuracy


def _judge_accuracy(verdict: Verdict, path: Path, submission: Submission) -> None:
    benchmark = submission.benchmark
    model = benchmark.rules(verdict.round and verdict.round.name) if benchmark else None
    try:
        is_endpoints = endpoints.wrote(path)
        found = endpoints.read_accuracy(path, model) if is_endpoints else accuracy.read(path)
    except text.Unreadable as error:
        verdict.problems.append(f"{path.name}: {error}")
        return
    if not found:
        return
    verdict.details["accuracy"] = found
    if not model:
        verdict.notes.append("No folder names the model, so the accuracy was not judged.")
    elif submission.is_open:
        verdict.notes.append("The open division has no accuracy target.")
    else:
        is_interactive = submission.is_interactive
        verdict.problems += accuracy.breaches(model, found, is_interactive=is_interactive)
        # The official checker asks of the endpoints client only that it gave some score.
        (verdict.notes if is_endpoints else verdict.problems).extend(
            accuracy.omissions(model, found)
        )
