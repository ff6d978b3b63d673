"""The checksums of KiTS19 that others have published."""

from pathlib import Path


def kits19() -> dict[str, str]:
    """By the name of each array and label volume."""
    lines = Path(__file__).with_name("kits19-checksums.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: checksum for name, _, checksum in rows}
