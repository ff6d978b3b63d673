"""Where the tests of `pkb schedule` run it."""

import json
import os
import subprocess
import sys

from accelbench.cli.main import main
from tests.driver import Pkb
from tests.lab.webhook import TOKEN

ODD = r"""a b 'c' "d" 5%h \% \\ $HOME $(id) `id` ${{ github.sha }} #e; é😀"""
NOTE = f"--metadata=note:{ODD}"
SECRET = f"http://127.0.0.1/{TOKEN}"

_STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys
name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
is_fed = {{"-", "--data-file=-", "@-", "secret"}} & set(words)
fed = sys.stdin.read() if is_fed else None
with open(sys.argv[0] + ".calls", "a") as file:
    print(json.dumps([words, fed]), file=file)
print(name + "-says")
"""


class Site:
    """A folder with an awkward name that holds a suite, and stand-ins that note their calls."""

    def __init__(self, tmp_path, capsys):
        self.pkb, self._capsys = Pkb(tmp_path / ODD), capsys
        self.out = self.pkb.folder / "accelbench-schedule"
        self.bin = tmp_path / "bin"
        self.bin.mkdir()
        for name in ("pkb", "gcloud", "gh", "curl", "systemctl", "loginctl", "kubectl", "docker"):
            self.program(name, _STAND_IN)
        self.pkb.module()
        self.suite(cloud="GCP", project="lab-project", deadline_minutes=100)

    def program(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def suite(self, benchmarks=("cluster_boot",), **flags):
        self.pkb.write("suite.yaml", {"flags": flags, "benchmarks": list(benchmarks)})

    def schedule(self, *words, status=0):
        assert main(["schedule", "--benchmark_config_file=suite.yaml", *words]) == status
        out, err = self._capsys.readouterr()
        written = "".join(path.read_text() for path in self.out.glob("*"))
        assert TOKEN not in out + err + written
        return err if status else out

    def read(self, ending):
        return (self.out / f"accelbench-suite{ending}").read_text()

    def shell(self, script, **variables):
        variables["PATH"] = f"{self.bin}:{os.environ['PATH']}"
        subprocess.run(["sh", "-eu", "-c", script], env=os.environ | variables, check=True)

    def calls(self, name):
        lines = (self.bin / f"{name}.calls").read_text().splitlines()
        assert not any(TOKEN in " ".join(json.loads(line)[0]) for line in lines)
        return [json.loads(line) for line in lines]
