"""Commands as schedulers and containers start them."""

import shlex
import subprocess
from pathlib import Path

import pytest

from tests.driver import COMMAND, read_json_lines
from tests.lab import require

PKB = shlex.join(COMMAND)
BOOT = f"{PKB} --cloud=Local --benchmarks=cluster_boot"


def shell(script, folder):
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_with_streams_closed_a_run_is_kept_in_the_users_own_data_folder(tmp_path, closing):
    assert shell(f"{PKB} --version {closing} && {BOOT} {closing}", tmp_path).returncode == 0
    [folder] = (Path.home() / ".local/share/accelbench/runs").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    samples = read_json_lines(folder / "perfkitbenchmarker_results.json")
    assert "Cluster Boot Time" in {sample["metric"] for sample in samples}


def test_a_user_with_a_number_and_no_name(tmp_path):
    nobody = "env -u USER -u LOGNAME -u LNAME -u USERNAME unshare --map-user=54321"
    require(shell(f"{nobody} true", tmp_path).returncode == 0, "needs user namespaces")
    assert shell(f"{nobody} {BOOT} --json_path=out.json", tmp_path).returncode == 0
    assert {sample["owner"] for sample in read_json_lines(tmp_path / "out.json")} == {"uid54321"}
    assert "Set HOME" in shell(f"env -u HOME {nobody} {PKB} history", tmp_path).stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"mkdir gone; cd gone; rmdir ../gone; {PKB} list", "working folder has been deleted"),
        (f"{BOOT} --json_path={'a' * 300}", "File name too long"),
    ],
)
def test_what_the_system_refuses_is_one_line(tmp_path, script, cause):
    done = shell(script, tmp_path)
    assert (done.returncode, done.stderr.count("error: ")) == (1, 1)
    assert cause in done.stderr
