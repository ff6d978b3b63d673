"""Keeps the real nvidia-smi's answers to our readers' queries, for the tests of those readers."""

import json
import shlex
import shutil
import subprocess

# It only notes the arguments: the sampler finds its process by where that writes.
_NOTING = """#!/bin/sh
printf '%s\\n' "$@" >{calls}/$$
exec {real} "$@"
"""
_ON_OTHER_PATHS = [
    ("topo", "-m"),
    ("--query",),
    (
        "--query-gpu=index,uuid,name,pci.device_id,compute_cap,memory.total,mig.mode.current",
        "--format=csv,noheader,nounits",
    ),
]
"""What is asked only of several GPUs, for containers, and for inference."""
_ANSWER_SECONDS = 5


class SmiLog:
    """With `folder` first on the PATH, it sees every call."""

    def __init__(self, folder):
        self.folder, self._calls, self._real = folder, folder / "calls", shutil.which("nvidia-smi")
        self._calls.mkdir(parents=True)
        quoted = {"calls": shlex.quote(str(self._calls)), "real": shlex.quote(self._real)}
        (folder / "nvidia-smi").write_text(_NOTING.format(**quoted))
        (folder / "nvidia-smi").chmod(0o755)

    def write(self, path):
        """Asks each query again. One that ran in a loop is asked once."""
        seen = {
            tuple(word for word in call.read_text().splitlines() if word and "--loop" not in word)
            for call in self._calls.iterdir()
        }
        answers = []
        for arguments in sorted(seen.union(_ON_OTHER_PATHS)):
            command = ["timeout", str(_ANSWER_SECONDS), self._real, *arguments]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            said = {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
            answers.append({"arguments": arguments, **said})
        path.write_text(json.dumps(answers, indent=1))
