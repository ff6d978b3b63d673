"""Fails a run whose output lacks what its YAML file reads, and shows how that output ends."""

import os
from collections.abc import Sequence
from pathlib import Path

from accelbench import errors
from accelbench.benchmarks.from_yaml import readings
from accelbench.config.tree import Node
from accelbench.remote.commands import last_lines

_TAIL_BYTES = 1 << 16


def require_all(
    found: Sequence[readings.Matches], missing_labels: Sequence[Node], output: tuple[Path, Path]
) -> None:
    problems = [node.locate("not found in the output.") for node in missing_labels]
    for each in found:
        if each.fault:
            problems.append(str(each.fault))
        elif each.skipped and not each.count:
            problems.append(each.reading.node.locate("no match is left after those to skip."))
        elif not each.count:
            problems.append(each.reading.node.locate("not found in the output."))
        elif not each.has_result:
            problems.append(each.reading.node.locate("the last value is NaN or infinite."))
    if not problems:
        return
    error = errors.Benchmarks.RunError("\n".join(problems))
    endings = [f"{path} ends with:\n{text}" for path in output if (text := _ending(path))]
    error.add_note("\n".join(endings) or "The command printed nothing.")
    raise error


def _ending(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return last_lines(file.read().decode(errors="replace").rstrip())
