"""Readers for what nvidia-smi prints. A value that it does not have is None, never zero."""

import re
from collections.abc import Container, Sequence

Row = dict[str, str | None]
"""A query's answer for one GPU, by field, without the unit in the field's name."""
Cells = dict[str, str]
"""The same as it was printed, so that a fault can be told from a value that is not supported."""

FAULTS = {"[GPU requires reset]": "needs a reset", "[GPU is lost]": "is lost, and needs a reboot"}
"""What stands in a sick GPU's cells, and what it means."""
ERRORS = ("[Unknown Error]", "ERR!")
"""One reading failed. A sound GPU may give these too, for a moment."""

_ABSENT = re.compile(r"\[.*\]|N/A|ERR!|")
_NUMBER = re.compile(r"(-?\d{1,20}(?:\.\d+)?) ?(?:[A-Za-z]+|%)?", re.ASCII)
_STYLING = re.compile(r"\x1b?\[\d+m")


def number(cell: str | None) -> float | None:
    match = _NUMBER.fullmatch(cell or "")
    return float(match[1]) if match else None


def parse_query(text: str, fields: Sequence[str] | None = None) -> list[Row]:
    return [{name: value(cell) for name, cell in row.items()} for row in parse_cells(text, fields)]


def parse_cells(text: str, fields: Sequence[str] | None = None) -> list[Cells]:
    """CSV with or without units. Give the `fields` if it has no header.

    Other lines, such as a warning or the half line of a killed loop, are passed over.
    """
    lines = [line.split(", ") for line in text.lstrip("\ufeff").splitlines() if line.strip()]
    if fields is None:
        fields = [name.partition(" [")[0].strip() for name in lines.pop(0)] if lines else []
    cells = ([cell.strip() for cell in line] for line in lines if len(line) == len(fields))
    return [dict(zip(fields, row, strict=True)) for row in cells]


def value(cell: str) -> str | None:
    return None if _ABSENT.fullmatch(cell) else cell


def parse_cuda_version(text: str) -> str | None:
    """The newest that the driver can run. Only nvidia-smi with no arguments prints it."""
    found = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", text)
    return found[1] if found else None


def parse_links(text: str) -> list[list[str]]:
    """From each GPU to each, such as NV18, PIX or SYS, and X to itself.

    `text` is that of `nvidia-smi topo -m`, whose first rows and columns are the GPUs.
    """
    lines = _STYLING.sub("", text.lstrip("\ufeff")).partition("Legend")[0].splitlines()
    rows = [row[1:] for row in map(str.split, lines) if "X" in row and row[0].startswith("GPU")]
    return [row[: len(rows)] for row in rows]


def link_kinds(links: Sequence[Sequence[str]], among: Container[object]) -> list[str]:
    rows = (row for index, row in enumerate(links) if index in among)
    return sorted(
        {link for row in rows for index, link in enumerate(row) if index in among} - {"X"}
    )
