"""What changed along with a step."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

Changes = dict[str, tuple[str | None, str | None]]

NIGHTS_BEFORE = 12
NIGHTS_AFTER = 3
_LIKELIEST = ("driver", "cuda", "image", "kernel", "version")


def what_changed(
    before: Sequence[Mapping[str, str]], after: Sequence[Mapping[str, str]]
) -> Changes:
    """Labels that had been steady, and then kept a new value. The likeliest causes come first.

    Three nights vote on each side, so it does no harm if the step was placed one night off.
    """
    found = {}
    for key in sorted({*itertools.chain(*before[-3:], *after)}, key=_rank):
        past, since = ([each.get(key) for each in side] for side in (before, after))
        [(old, _)] = Counter(past[:-4:-1]).most_common(1)
        [(new, votes)] = Counter(since[::-1]).most_common(1)
        moves = sum(a != b for a, b in itertools.pairwise(past))
        if old != new and 2 * votes >= len(since) and 3 * moves < len(past):
            found[key] = old, new
    return found


def differences(one: Mapping[str, str], other: Mapping[str, str]) -> Changes:
    keys = sorted({*one, *other}, key=_rank)
    return {key: (one.get(key), other.get(key)) for key in keys if one.get(key) != other.get(key)}


def in_words(changes: Mapping[str, tuple[str | None, str | None]], most: int = 6) -> str:
    parts = [
        f"{key} from {(old or 'none')[:80]} to {(new or 'none')[:80]}"
        for key, (old, new) in changes.items()
    ]
    if len(parts) > most:
        parts[most:] = [f"and {len(parts) - most} more"]
    return "; ".join(parts)


def _rank(key: str) -> tuple[int, str]:
    return next((n for n, word in enumerate(_LIKELIEST) if word in key), len(_LIKELIEST)), key
