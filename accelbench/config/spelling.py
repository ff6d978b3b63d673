"""Names and counts in messages, and suggestions for a name that was not recognised."""

import difflib
from collections.abc import Iterable, Sequence

_NAMES_SHOWN = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def closest(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower()[:100], by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def suggest(name: str, candidates: Iterable[str], prefix: str = "") -> str:
    """A sentence, with a leading space: the likeliest name, or the choices if they are few."""
    names = sorted(set(candidates))
    if match := closest(name, names):
        return f" Did you mean '{prefix}{match}'?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 16 else ""
