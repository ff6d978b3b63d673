"""Numbers, times and other people's text, as the report writes them."""

import math
import re
import time
from collections.abc import Sequence

from accelbench.config.spelling import counted
from accelbench.results.regressions.nights import date

MISSING = "\N{EN DASH}"
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# Chat programs do not know backslashes before brackets, and a word joiner keeps @name from paging.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\N{WORD JOINER}"})


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(change: float) -> str:
    return f"{change:+,.1f}%"


def interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(percent, ends or ()))


def dollars(usd: float | None) -> str:
    if usd is None:
        return MISSING
    if 0 < usd < 0.1:  # The price of a million tokens may be far below a cent.
        return f"${usd:.{1 - math.floor(math.log10(usd))}f}"
    return f"${usd:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.3g} s"


def time_range(seconds: Sequence[float]) -> str:
    return " to ".join(map(duration, seconds)) or MISSING


def price_range(usd: Sequence[float]) -> str:
    """Of an estimate, for which cents would claim too much."""
    return " to ".join(f"${each:,.0f}" if each >= 10 else dollars(each) for each in usd) or MISSING


def minute(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(when))


def markdown(text: object) -> str:
    """One line that renders as it reads, in a table too."""
    line = "".join(c if c.isprintable() else "?" for c in re.sub(r"\s+", " ", str(text)))
    return _MARKDOWN.sub(r"\\\g<0>", line).translate(_ENTITIES)


FILTERS = {
    each.__name__: each
    for each in (number, percent, dollars, duration, time_range, price_range, counted, date, minute)
}
