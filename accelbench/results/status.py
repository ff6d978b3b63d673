"""How each run ended, and the status file that says so."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from accelbench import files
from accelbench.config import secrets
from accelbench.errors import Substatus
from accelbench.results.highlights import Highlight
from accelbench.results.records import jsonable

STATUS_FILE = "completion_statuses.json"


class Status(StrEnum):
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    SKIPPED = "SKIPPED"


@dataclass
class RunResult:
    name: str
    uid: str
    flags: Mapping[str, Any]
    status: Status = Status.SKIPPED
    substatus: Substatus | None = None
    detail: str | None = None
    highlights: list[Highlight] = field(default_factory=list)
    """What the closing table shows."""
    sample_count: int = 0
    has_measured: bool = False
    """Its measurement finished and counts, whatever failed after it."""
    is_inherited: bool = False
    """An earlier command gave it its status, and this one did all that it was asked to."""

    @property
    def measurement(self) -> Status:
        return (
            Status.SUCCEEDED if self.has_measured and self.status is Status.FAILED else self.status
        )

    def as_line(self) -> dict[str, Any]:
        optional = {"failed_substatus": self.substatus, "status_detail": self.detail}
        if self.measurement is not self.status:
            optional["measurement_status"] = self.measurement
        present = {key: value for key, value in optional.items() if value}
        flags = secrets.hidden(jsonable(self.flags))
        return {"name": self.name, "status": self.status, **present, "flags": flags}

    def restore(self, line: Mapping[str, Any]) -> None:
        self.status, self.detail = Status(line["status"]), line.get("status_detail")
        self.substatus = Substatus(line["failed_substatus"]) if "failed_substatus" in line else None
        self.has_measured = line.get("measurement_status", self.status) == Status.SUCCEEDED

    def fail(self, substatus: Substatus, detail: str) -> None:
        """The first failure is the cause. Later ones add to its detail."""
        self.is_inherited, detail = False, secrets.hidden(detail)
        if self.status is Status.FAILED:
            self.detail = f"{self.detail}\nThen: {detail}"
        else:
            self.status, self.substatus, self.detail = Status.FAILED, substatus, detail


def read(path: Path) -> list[dict[str, Any]]:
    """Nothing, if the file is missing or damaged."""
    try:
        lines = list(map(json.loads, path.read_bytes().splitlines()))
        return [
            line | {"name": str(line["name"]), "status": Status(line["status"])} for line in lines
        ]
    except (OSError, ValueError, TypeError, KeyError):
        return []


def by_uid(lines: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A run's uid is the name of its benchmark, and its place among that one's runs."""
    places: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return {f"{line['name']}{next(places[line['name']])}": line for line in lines}


def write(path: Path, results: Iterable[RunResult]) -> None:
    with files.replacing(path) as file:
        for result in results:
            print(json.dumps(result.as_line()), file=file)
