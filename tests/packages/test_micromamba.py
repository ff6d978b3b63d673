import hashlib
import os
from dataclasses import replace

import pytest

from accelbench import errors
from accelbench.packages import micromamba
from tests.driver import ROOT
from tests.lab import apt, require_programs
from tests.machines import open_vm


def test_a_failed_install_gives_its_cause(tmp_path, monkeypatch):
    require_programs("micromamba")
    index = tmp_path / "mirror/conda-forge/noarch/repodata.json"
    index.parent.mkdir(parents=True)
    index.write_text('{"packages": {}}')
    monkeypatch.setenv("MAMBA_CHANNEL_ALIAS", (tmp_path / "mirror").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cause = "Could not solve"
    with open_vm(tmp_path) as vm, pytest.raises(errors.Error, match=cause):
        micromamba.environment(vm, "tool", ["tool"])


def test_it_is_downloaded_if_neither_machine_has_it(tmp_path, host, monkeypatch):
    monkeypatch.setattr(micromamba, "_own", lambda: None)
    apt.put(host, "/usr/bin/curl", (ROOT / "tests/lab/stand_ins/curl").read_text())
    file, program = micromamba.DOWNLOADS[os.uname().machine], '#!/bin/sh\nmkdir -p "$6"\n'
    apt.put(host, file.url.replace("https://", "/srv/web/"), program)
    with open_vm(tmp_path, host.static_vm()) as vm:
        with pytest.raises(errors.CommandError, match=r"SHA-256 is(?s:.*)put it on the PATH"):
            micromamba.environment(vm, "tool", ["tool"])
        served = replace(file, sha256=hashlib.sha256(program.encode()).hexdigest())
        monkeypatch.setitem(micromamba.DOWNLOADS, os.uname().machine, served)
        assert host.path(micromamba.environment(vm, "tool", ["tool"])).is_dir()
