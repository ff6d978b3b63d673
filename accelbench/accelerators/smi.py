"""Readers for what nvidia-smi prints. A value that it does not have is None, never zero."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
_TABLE_GPU = re.compile(
    r"^\| +(?P<index>\d{1,4}) +(?P<name>\S.*?)(?<! ) ++(?:On|Off|N/A|TCC|WDDM) +\|.*\n"
    r"\|\s*\S+ +(?P<temperature>\S+) +\S+ +(?P<power>\S+) */ *(?P<cap>\S+) +\|"
    r" *+(?:(?P<used>\S+) */ *(?P<total>\S+) *|[^|]*+)\| *(?P<utilization>\S+)",
    re.MULTILINE,
)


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


class TableGpu(NamedTuple):
    number: int
    name: str
    temperature_c: float | None
    power_w: float | None
    power_cap_w: float | None
    memory_used_mib: float | None
    memory_total_mib: float | None
    utilization_percent: float | None


@dataclass(frozen=True)
class Table:
    driver_version: str | None
    cuda_version: str | None
    """The newest that the driver can run. No query gives it."""
    gpus: list[TableGpu]


def parse_table(text: str) -> Table:
    """What nvidia-smi prints with no arguments."""
    driver = re.search(r"(?:Driver|KMD) Version: *([\d.]+)", text)
    cuda = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", text)
    gpus = [
        TableGpu(int(index), name, *map(number, readings))
        for index, name, *readings in _TABLE_GPU.findall(text.replace("\r", ""))
    ]
    return Table(driver[1] if driver else None, cuda[1] if cuda else None, gpus)


@dataclass(frozen=True)
class Topology:
    gpu_links: list[list[str]]
    """From each GPU to each, such as NV18, PIX or SYS, and X to itself."""
    nic_count: int
    cpu_affinity: list[str | None]
    numa_affinity: list[str | None]

    def link_kinds(self, among: Container[object]) -> list[str]:
        rows = (row for index, row in enumerate(self.gpu_links) if index in among)
        links = {link for row in rows for index, link in enumerate(row) if index in among}
        return sorted(links - {"X"})


def parse_topology(text: str) -> Topology:
    """The matrix of `nvidia-smi topo -m`, whose columns are parted by one tab or by two."""
    lines = _STYLING.sub("", text.lstrip("\ufeff")).partition("Legend")[0].splitlines()
    table = [re.findall(r"CPU Affinity|NUMA Affinity|GPU NUMA ID|\S+", line) for line in lines]
    header, *rows = [row for row in table if row and row[0] != "WARNING:"] or [[]]
    rows = [row for row in rows if "X" in row]
    gpus = [dict(zip(header, row[1:], strict=False)) for row in rows if row[0].startswith("GPU")]
    names = [name for name in header if re.fullmatch(r"GPU\d+", name)]

    def column(name: str) -> list[str | None]:
        return [value(gpu.get(name, "")) for gpu in gpus]

    return Topology(
        [[gpu[name] for name in names if name in gpu] for gpu in gpus],
        len(rows) - len(gpus),
        column("CPU Affinity"),
        column("NUMA Affinity"),
    )
