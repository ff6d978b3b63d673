"""A fresh clone, and an installed package. These fetch from the package index."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import uv

from tests.driver import ROOT, read_json_lines
from tests.lab import require, require_programs

BASE_PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A repository that holds the working tree."""
    require_programs("git")
    require((ROOT / ".git").exists(), "needs a git checkout")
    monkeypatch.delenv("PYTHONPATH")
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "-co", "--exclude-standard"]
    folder = tmp_path / "a clone"
    for name in filter(None, subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    commit = "git init -q && git add -A && git -c user.name=test -c user.email=test commit -qm copy"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    return folder


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_launcher_builds_its_environment_when_it_must(clone, tmp_path, monkeypatch):
    def launch():
        done = run(BASE_PYTHON, clone / "pkb.py", "--version", cwd=tmp_path)
        assert done.stdout.startswith("accelbench ")
        return done.stderr

    pins = clone / "requirements.txt"
    # The ML frameworks are for the tests alone, and would only make this one slow.
    pins.write_text(
        "".join(
            line
            for line in pins.read_text().splitlines(True)
            if line.startswith(("uv=", "absl-py="))
        )
    )
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    checksums = clone / "packages/python-checksums.txt"
    right = checksums.read_text()
    checksums.write_text(re.sub(r"(?m)^(absl-py==\S+) .*", rf"\1 {'0' * 64}", right))
    refused = subprocess.run([BASE_PYTHON, clone / "pkb.py"], capture_output=True, text=True)
    assert refused.returncode == 1
    assert ".venv is missing" in refused.stderr
    assert "0" * 64 in refused.stderr
    checksums.write_text(right)
    assert ".venv is ready" in launch()
    assert launch() == ""
    assert not list(clone.glob(".venv/lib/*/site-packages/absl/testing/__pycache__"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pins.write_text(pins.read_text() + "six==1.16.0\n")
    assert ".venv is out of date" in launch()
    assert list(clone.glob(".venv/lib/*/site-packages/__pycache__/six.*.pyc"))
    assert (
        run(".venv/bin/python", "-c", "import six; print(six.__version__)", cwd=clone).stdout
        == "1.16.0\n"
    )
    assert run("git", "status", "--short", cwd=clone).stdout == " M requirements.txt\n"


@pytest.mark.slow
def test_an_installed_pkb_trains_outside_the_clone(clone, tmp_path):
    environment = tmp_path / "environment"
    run(BASE_PYTHON, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    install = [uv.find_uv_bin(), "pip", "install", "--system-certs", f"--python={environment}"]
    run(*install, f"accelbench @ git+{clone.as_uri()}", cwd=tmp_path)
    shutil.rmtree(clone)
    [packages] = environment.glob("lib/*/site-packages")
    assert not {"benchmarks", "configs", "packages", "providers", "tests"} & {*os.listdir(packages)}

    flags = ["--benchmarks=mlperf", "--cloud=Local", "--temp_dir=temp", "--json_path=out.json"]
    run(environment / "bin/pkb", *flags, cwd=tmp_path)
    assert "time_to_train" in {row["metric"] for row in read_json_lines(tmp_path / "out.json")}
