"""Machines by their results and by cost, as `pkb compare` prints them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from accelbench.cli import reports
from accelbench.results.report import races, wording
from accelbench.results.report.latest import Latest
from accelbench.results.report.races import Contender, Race


def adds_to_a_pair(runs: Sequence[Latest]) -> bool:
    """Whether it says more than the metrics of two runs side by side do."""
    return any(
        race.why_apart or len({each.latest.name.machine for each in race.contenders}) > 1
        for race in races.of(runs)
    )


def document(runs: Sequence[Latest]) -> dict[str, Any]:
    found = races.of(runs)
    ranking = [
        {
            "task": race.title,
            "run": each.latest.run.id,
            "machine": each.setup,
            "flags": each.flags,
            "metric": race.criterion.metric,
            "value": each.value,
            "unit": race.criterion.unit,
            "seconds": each.seconds,
            "cost_usd": each.usd,
            "speed": each.speed,
            "hourly_usd": each.latest.median("hourly_price"),
            "verdict": each.verdict.word,
            "ranked_apart": race.why_apart or None,
        }
        for race in found
        for each in race.contenders
    ]
    unranked = [
        {"run": each.run.id, "name": str(each.name), "reason": why}
        for each, why in races.unranked(runs, found)
    ]
    return {"ranking": ranking, "unranked": unranked}


def text(runs: Sequence[Latest]) -> str:
    found = races.of(runs)
    parts = ["\n".join([race.title, _table(race), *_remarks(race)]) for race in found]
    if rest := [f"  {e.name} ({e.run.id})\n    {why}" for e, why in races.unranked(runs, found)]:
        parts.append("\n".join(["Not ranked:", *rest]))
    return "\n\n".join(parts)


def _table(race: Race) -> str:
    criterion, first = race.criterion, race.contenders[0]
    columns: dict[str, Callable[[Contender], str]] = {"MACHINE": lambda each: each.setup}
    if first.seconds is not None:
        columns["TIME"] = lambda each: wording.duration(each.seconds)
    if criterion.cost:
        columns["COST"] = lambda each: wording.dollars(each.usd)
    if criterion.unit != "seconds":  # In upper case, MB/s and ms would be other units.
        heading = criterion.unit.upper() if criterion.is_rate else criterion.unit
        columns[heading] = lambda each: wording.number(each.value)
    elif any(each.speed for each in race.contenders):
        columns["SAMPLES/SEC"] = lambda each: wording.number(each.speed)
    columns["PER HOUR"] = lambda each: wording.dollars(each.latest.median("hourly_price"))
    columns[""] = lambda each: ", ".join(_honours(race, each))
    rows = ([cell(each) for cell in columns.values()] for each in race.contenders)
    return reports.table([list(columns), *rows])


def _honours(race: Race, contender: Contender) -> Iterator[str]:
    if race.is_best(contender):
        yield race.criterion.honour
    if race.is_cheapest(contender):
        yield "cheapest"


def _remarks(race: Race) -> Iterator[str]:
    if race.why_apart:
        yield race.why_apart
    verdicts = (each.verdict for each in race.contenders)
    for reason in dict.fromkeys(each.reason for each in verdicts if each.reason):
        yield f"Not comparable with MLPerf's results. {reason.rstrip('.')}."
    yield from dict.fromkeys(
        f"Warning for {each.latest.name.setup}: {warning}"
        for each in race.contenders
        if (warning := each.latest.run.context.get("warning"))
    )
