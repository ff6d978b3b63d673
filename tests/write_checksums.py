"""Writes packages/python-checksums.txt from what the package index says. `make pins` runs it."""

import re
import subprocess

import uv

from accelbench.packages import nccl_libraries, pnetcdf, python_checksums, python_environment
from tests.driver import ROOT


def _marked(line, path):
    """MaxText's pins are for a newer Python than the one that they are looked up for."""
    is_newer = path.parent.name == "maxtext"
    return f"{line.split()[0]} ; python_full_version >= '3.12'" if is_newer else line


def pins():
    """All that are installed in a clone or on a machine, each with its marker."""
    paths = [ROOT / "requirements.txt", *python_environment.WORKLOADS.rglob("requirements*.txt")]
    lines = [_marked(line, path) for path in paths for line in path.read_text().splitlines()]
    lines += [*nccl_libraries.DEFAULT_WHEELS, pnetcdf.BINDINGS]
    return {line.split()[0]: line for line in sorted(lines)}


def checksums(wanted):
    """One call of uv takes only one version of each package."""
    command = [uv.find_uv_bin(), "pip", "compile", "--quiet", "--system-certs", "--no-deps", "-"]
    command += ["--generate-hashes", "--universal", "--python-version=3.11", "--no-header"]
    found = {}
    while batch := {pin.partition("==")[0]: pin for pin in wanted if pin not in found}.values():
        text = "\n".join(wanted[pin] for pin in batch)
        said = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
        blocks = {each.split()[0]: each for each in re.split(r"\n(?=\w)", said.stdout)}
        found |= {pin: re.findall(r"sha256:(\w+)", blocks[pin]) for pin in batch}
    return found


if __name__ == "__main__":
    known = python_checksums.table()  # These stay, whatever the index now says.
    known |= checksums({pin: line for pin, line in pins().items() if pin not in known})
    python_checksums.TABLE.write_text(
        "".join(" ".join([pin, *known[pin]]) + "\n" for pin in pins())
    )
