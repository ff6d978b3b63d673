import pytest

from accelbench import errors
from accelbench.packages import micromamba
from tests.lab import require_programs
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
        micromamba.environment(vm, micromamba.own(), "tool", ["tool"])
