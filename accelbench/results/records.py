"""A sample as PKB stores it."""

import math
import re
from collections.abc import Mapping
from typing import Any

Record = dict[str, Any]
"""The fields below, and `metadata`."""

FIELDS = (
    *("timestamp", "test", "metric", "value", "unit"),
    *("product_name", "official", "owner", "run_uri", "sample_uri"),
)
RUN_FAILED = "Run Failed"
"""The metric of a sample that says so."""
MEASURED = "has_measured"
"""The label by which `Run Failed` says that the failure came after a finished measurement."""
LAST_CALL = "last_call"
"""The label that says whether a sample's call of Run finished the measurement."""
UNFINISHED_CALL = "unfinished_call"
"""A draft has this label in its place."""
_WOULD_SPLIT = re.compile(r"\|,(?=\||\Z)")


def to_labels(metadata: Mapping[str, Any]) -> str:
    """`|key:value|,|key:value|`, sorted by key.

    The format has no escapes. So that no text can forge or cut a label, a `|,|` within one is
    written as `|\\,|`, and a colon within a key as an underscore.
    """
    pairs = sorted((str(key).replace(":", "_"), str(value)) for key, value in metadata.items())
    labels = [f"|{key}:{value}" for key, value in pairs]
    if "|," in "".join(labels):  # Seldom, and the search is far quicker than the pattern.
        labels = [_WOULD_SPLIT.sub(r"|\\,", label) for label in labels]
    return "|,".join(labels) + "|" if labels else ""


def from_labels(labels: str) -> dict[str, str]:
    pairs = (label.partition(":") for label in labels[1:-1].split("|,|") if label)
    return {key: value for key, _, value in pairs}


def collapsed(record: Record) -> Record:
    return {field: record[field] for field in FIELDS} | {"labels": to_labels(record["metadata"])}


def storable(value: Any) -> Any:
    """Text loses what UTF-8 cannot hold, such as the stand-ins for a file name's stray bytes."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def jsonable(value: Any) -> Any:
    """The value, with whatever strict JSON cannot hold turned into text."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
