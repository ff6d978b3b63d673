"""The rounds of each MLPerf suite, and how to tell which one a log belongs to."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelbench import errors

PUBLISHED = {
    "training": {
        "0.5": "2018-12",
        "0.6": "2019-07",
        "0.7": "2020-07",
        "1.0": "2021-06",
        "1.1": "2021-12",
        "2.0": "2022-06",
        "2.1": "2022-11",
        "3.0": "2023-06",
        "3.1": "2023-11",
        "4.0": "2024-06",
        "4.1": "2024-11",
        "5.0": "2025-06",
        "5.1": "2025-11",
        "6.0": "2026-06",
        "6.1": "2026-11",
    },
    "hpc": {"0.7": "2020-11", "1.0": "2021-11", "2.0": "2022-11", "3.0": "2023-11"},
    "inference": {
        "0.5": "2019-11",
        "0.7": "2020-10",
        "1.0": "2021-04",
        "1.1": "2021-09",
        "2.0": "2022-04",
        "2.1": "2022-09",
        "3.0": "2023-04",
        "3.1": "2023-09",
        "4.0": "2024-03",
        "4.1": "2024-08",
        "5.0": "2025-04",
        "5.1": "2025-09",
        "6.0": "2026-04",
        "6.1": "2026-09",
    },
    "storage": {"0.5": "2023-09", "1.0": "2024-09", "2.0": "2025-08", "3.0": "2026-08"},
}
"""About when each round's results came out. The names sort as text, in the order of time."""

_IN_FOLDER_NAME = re.compile(r"(?:^|[_-])v(\d\.\d)(?:\.0)?$")


class Round(NamedTuple):
    name: str
    source: str
    """How it came to be chosen."""


def normalise(name: str) -> str:
    """`v3.1`, `3.1.0` and `hpc-v3.0` are all accepted."""
    match = re.fullmatch(r"(?:hpc-?)?v?(\d)(?:\.(\d))?(?:\.0)?", name.strip().lower())
    plain = f"{match[1]}.{match[2] or 0}" if match else name
    if plain not in PUBLISHED["training"]:
        raise ValueError(f"'{name}' is not a round. They are {', '.join(PUBLISHED['training'])}.")
    return plain


def between(suite: str, first: str, last: str) -> list[str]:
    return [name for name in PUBLISHED[suite] if first <= name <= last]


def choose(
    suite: str,
    asked: str | None,
    possible: Sequence[str],
    path: Path,
    date: str | None,
    of_seed: str | None = None,
) -> Round:
    """`possible` holds the rounds that the log's content allows, and `date` is in ISO form."""
    if asked:
        if asked not in PUBLISHED[suite]:
            raise errors.Config.InvalidValue(
                f"--round: {suite} has no round {asked}. It has {', '.join(PUBLISHED[suite])}."
            )
        return Round(asked, "as given")
    if len(possible) == 1:
        return Round(possible[0], "the only one that fits the log")
    for folder in path.absolute().parents:
        if (match := _IN_FOLDER_NAME.search(folder.name)) and match[1] in possible:
            return Round(match[1], f"inferred from the folder {folder.name}")
    if of_seed and of_seed in possible:
        return Round(of_seed, "inferred from the seed, which is that round's")
    date = date if re.match(r"\d{4}-\d\d", date or "") else None
    for name in possible:
        if date and date[:7] <= PUBLISHED[suite][name]:
            return Round(name, f"inferred from the date {date[:10]}")
    return Round(possible[-1], "inferred as the latest that fits the log")
