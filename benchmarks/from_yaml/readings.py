"""Finds a YAML benchmark's metrics in its output, in memory that does not grow with the output."""

import itertools
import json
import logging
import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from accelbench import errors, metrics
from accelbench.config.options import decode, option
from accelbench.config.tree import Node
from accelbench.metrics import engine
from accelbench.mlperf.text import TERMINAL_CODE

_log = logging.getLogger(__name__)

MOST_SAMPLES = 20_000
"""Of all metrics together. With its labels, each takes 5 kB of memory until it is saved."""
LONGEST_LINE = 1 << 20
_TERMINAL_CODE = re.compile(TERMINAL_CODE)
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")
_TRACE = re.compile(r"\++ ")
"""How `set -x` shows a command, whose arguments are no results."""
_DECODER = json.JSONDecoder()
_SHOWN_CHARACTERS = 200


def check_pattern(text: str) -> None:
    try:
        groups = re.compile(text).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}.") from None
    if groups != 1:
        raise ValueError(
            f"it has {groups} groups, and needs one around the number, as in 'speed: (\\S+)'. "
            "Write any other as (?:...)."
        )


@dataclass(frozen=True)
class _Keys:
    pattern: str | None = option(None, check=check_pattern)
    json: str | None = None
    unit: str | None = None
    better: str | None = option(None, choices=metrics.DIRECTIONS)
    thousands: str | None = option(None, choices=(",",))
    result: str = option("median", choices=("median", "last"))
    skip: int = option(0, minimum=0)


class Reading(NamedTuple):
    """How one metric is read."""

    name: str
    unit: str
    better: str | None
    pattern: re.Pattern[str] | None
    json_path: str | None
    has_commas: bool
    last_is_result: bool
    node: Node
    skip: int = 0
    """How many of each machine's first matches are warm-up."""

    @classmethod
    def read(cls, name: str, node: Node) -> Self:
        keys = decode(_Keys, node)
        if bool(keys.pattern) == bool(keys.json):
            raise node.invalid("give either `pattern` or `json`.")
        if any(name in each.names for table in engine.TABLES for each in table.metrics):
            raise node.invalid("accelbench adds a metric of this name itself. Choose another.")
        pattern = re.compile(keys.pattern) if keys.pattern else None
        how = (pattern, keys.json, bool(keys.thousands), keys.result == "last")
        return cls(name, keys.unit or "", keys.better, *how, node, keys.skip)

    def is_in(self, line: str) -> bool:
        if self.pattern:
            return bool(self.pattern.search(_TERMINAL_CODE.sub("", line)))
        return any(_at(each, self.json_path or "") is not None for each in _documents(line))

    def number(self, found: object, line: str) -> float:
        """Passing over what is no number would keep 999 and drop 1,001."""
        is_grouped = isinstance(found, str) and _GROUPED.fullmatch(found)
        if is_grouped and self.has_commas:
            found = str(found).replace(",", "")
        try:
            if isinstance(found, str | int | float) and not isinstance(found, bool):
                return float(found)
        except (ValueError, OverflowError):
            pass
        hint = " If its commas separate thousands, add `thousands: ','`." if is_grouped else ""
        raise errors.Benchmarks.RunError(
            self.node.locate(
                f"{found!r:.{_SHOWN_CHARACTERS}} is not a number.{hint}\n"
                f"Its line is: {line.strip()[:_SHOWN_CHARACTERS]}"
            )
        )


class Match(NamedTuple):
    position: int
    """Among all matches of its metric."""
    host: int
    value: float


class Matches:
    """Those of one metric. Past the limit it keeps a random sample, which has the same median."""

    def __init__(self, reading: Reading, limit: int) -> None:
        self.reading = reading
        self.count = 0
        self.skipped: Counter[int] = Counter()
        """By host."""
        self.fault: errors.Error | None = None
        self._limit = limit
        self._kept: list[Match] = []
        self.last: dict[int, Match] = {}
        """By host."""
        self._random = random.Random(0)  # Resuming then gives the same samples again.

    def add(self, found: object, line: str, host: int) -> None:
        if self.fault:
            return
        if self.skipped[host] < self.reading.skip:
            self.skipped[host] += 1
            return
        try:
            match = Match(self.count, host, self.reading.number(found, line))
        except errors.Benchmarks.RunError as error:
            self.fault = error
            return
        self.count += 1
        self.last[host] = match
        if self.count <= self._limit:
            self._kept.append(match)
        elif (slot := int(self._random.random() * self.count)) < self._limit:
            self._kept[slot] = match

    @property
    def kept(self) -> list[Match]:
        return [] if self.fault else sorted({*self._kept, *self.last.values()})

    @property
    def has_result(self) -> bool:
        """Not if it diverged, whatever the median of the values before that."""
        return all(math.isfinite(match.value) for match in self.last.values())


def find(readings: Sequence[Reading], outputs: Sequence[tuple[Path, Path]]) -> list[Matches]:
    """`outputs` has each machine's standard output and standard error."""
    found = [Matches(each, max(MOST_SAMPLES // len(readings), 1)) for each in readings]
    by_pattern = [(each.reading.pattern, each) for each in found if each.reading.pattern]
    by_path = [(each.reading.json_path, each) for each in found if each.reading.json_path]
    for host, (stdout, stderr) in enumerate(outputs):
        for file, paths in ((stdout, by_path), (stderr, [])):
            for line in _lines(file):
                if file is stderr and _TRACE.match(line):
                    continue
                for pattern, matches in by_pattern:
                    for text in pattern.findall(line):
                        matches.add(text, line, host)
                if paths and "{" in line:
                    for document, (path, matches) in itertools.product(_documents(line), paths):
                        if (value := _at(document, path)) is not None:
                            matches.add(value, line, host)
    return found


def find_labels(
    patterns: Mapping[str, str], outputs: Sequence[tuple[Path, Path]]
) -> dict[str, str]:
    """The first match of each that has one."""
    found: dict[str, str] = {}
    for line in (line for files in outputs for file in files for line in _lines(file)):
        if len(found) == len(patterns):
            break
        for name in patterns.keys() - found.keys():
            match = not _TRACE.match(line) and re.search(patterns[name], line)
            if match and match[1]:
                found[name] = match[1][:_SHOWN_CHARACTERS]
    return found


def _lines(path: Path) -> Iterator[str]:
    """Without colours. A progress bar's carriage return ends a line too."""
    with path.open(encoding="utf-8", errors="replace") as file:
        while line := file.readline(LONGEST_LINE):
            if line[-1] == "\n" or len(line) < LONGEST_LINE:
                yield (_TERMINAL_CODE.sub("", line) if "\x1b" in line else line).removesuffix("\n")
                continue
            # Any part of it might hold half a number.
            _log.warning("A line of over 1 MiB in %s was not searched for metrics.", path)
            while (rest := file.readline(LONGEST_LINE)) and rest[-1] != "\n":
                pass


def _documents(line: str) -> Iterator[Any]:
    """A logger, a launcher or another process may have written before or after each."""
    end = 0
    while (start := line.find("{", end)) >= 0:
        try:
            document, end = _DECODER.raw_decode(line, start)
        except (ValueError, RecursionError):
            return  # A later brace may open a part of this object.
        yield document


def _at(document: object, path: str) -> object:
    """`eval.loss` is a key of that name, or the key `loss` within `eval`."""
    if not isinstance(document, Mapping):
        return None
    if path in document:
        return document[path]
    key, _, rest = path.partition(".")
    return _at(document.get(key), rest)
