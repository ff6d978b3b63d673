"""Programs from conda-forge, for `make lab`."""

import shutil
import subprocess
import time

_PAUSES = (10, 60)


def create(prefix, *arguments, env=None):
    """One failed download would otherwise fail all of CI. With --quiet it would not say why."""
    command = ["micromamba", "create", "--yes", f"--prefix={prefix}", "--override-channels"]
    command += ["--channel=conda-forge", *arguments]
    for pause in _PAUSES:
        if subprocess.run(command, stdout=subprocess.DEVNULL, env=env).returncode == 0:
            return
        shutil.rmtree(prefix, ignore_errors=True)
        time.sleep(pause)
    subprocess.run(command, env=env, check=True)
