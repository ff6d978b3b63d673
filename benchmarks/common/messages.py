"""What a workload tells the controller: one JSON object on a line of its standard output."""

import contextlib
import json
import logging
from typing import Any

_log = logging.getLogger(__name__)


def read(line: str) -> dict[str, Any]:
    """Empty for the lines that its libraries print."""
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(line), dict):
            return found
    return {}


def show_note(line: str) -> None:
    if note := read(line).get("note"):
        _log.info("%s", note)
