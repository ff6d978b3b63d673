"""PnetCDF's own tools, and what hosts with no way out need to install pnetcdf_mnist.

`make lab` fetches them, once. It needs micromamba and gcc.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys

from packaging.requirements import Requirement

from accelbench.packages import pnetcdf, python_environment
from tests.lab import conda, require
from tests.lab.image import IMAGE

_PINS = "".join(
    python_environment.requirements(name, "cpu").read_text() for name in ("pnetcdf_mnist", "data")
)
_HOSTS_PYTHON = "3.11"
_WANTED = repr([_PINS, pnetcdf.CONDA_PACKAGES, pnetcdf.BINDINGS_VERSION])
FOLDER = IMAGE.parent / f"pnetcdf-{hashlib.sha256(_WANTED.encode()).hexdigest()[:12]}"
PREFIX = FOLDER / "prefix"
"""PnetCDF and MPICH, installed."""
MIRROR = FOLDER / "mirror"
"""Holds a conda-forge with their packages, and with Python's."""
WHEELS = FOLDER / "wheels"


def need():
    require((FOLDER / "ready").exists(), "needs PnetCDF: run `make lab`, with micromamba")


def tool(name, *arguments):
    need()
    done = subprocess.run([PREFIX / "bin" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _create(prefix, *arguments):
    env = os.environ | {"MAMBA_REGISTER_ENVS": "false", "CONDA_PKGS_DIRS": str(FOLDER / "pkgs")}
    conda.create(prefix, "--root-prefix", FOLDER / "root", *arguments, env=env)


def _fill_mirror():
    _create(PREFIX, *pnetcdf.CONDA_PACKAGES)
    _create(FOLDER / "root/python", f"python={_HOSTS_PYTHON}")
    channel = MIRROR / "conda-forge"
    for path in (FOLDER / "pkgs").glob("**/info/repodata_record.json"):
        record = json.loads(path.read_text())
        (channel / record["subdir"]).mkdir(parents=True, exist_ok=True)
        shutil.move(path.parents[2] / record["fn"], channel / record["subdir"])
        index = channel / record["subdir"] / "repodata.json"
        listed = json.loads(index.read_text()) if index.exists() else {}
        kind = "packages.conda" if record["fn"].endswith(".conda") else "packages"
        entry = {key: value for key, value in record.items() if key not in ("url", "channel")}
        listed.setdefault(kind, {})[record["fn"]] = entry
        index.write_text(json.dumps(listed))
    for name in ("pkgs", "root"):
        shutil.rmtree(FOLDER / name)


def _fetch_wheels():
    python = {"python_full_version": f"{_HOSTS_PYTHON}.2"}
    pins = map(Requirement, dict.fromkeys(_PINS.splitlines()))
    wanted = [f"{p.name}{p.specifier}" for p in pins if not p.marker or p.marker.evaluate(python)]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={WHEELS}"]
    subprocess.run(
        [*download, "--only-binary=:all:", f"--python-version={_HOSTS_PYTHON}", *wanted], check=True
    )
    subprocess.run(
        [*download, f"pnetcdf=={pnetcdf.BINDINGS_VERSION}"],
        env=os.environ | {"CC": "gcc", "PNETCDF_DIR": str(PREFIX)},
        check=True,
    )


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    _fill_mirror()
    _fetch_wheels()
    (FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
