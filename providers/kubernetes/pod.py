"""What runs in a pod: its container, image, volumes and variables."""

from accelbench.config.specs import RunSpec
from accelbench.providers.kubernetes.cluster import Json

CONTAINER = "machine"
_DEFAULT_IMAGE = "python:3.12-bookworm"
_WAIT = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
end = min(time.time() + float(sys.argv[1]), float(sys.argv[2]))
while time.time() < end:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
    time.sleep(0.5)
"""


def spec(run: RunSpec, seconds: int, expires: int) -> Json:
    """The first container is the machine. `job` adds its devices, and where it may run.

    Its main process exits with 0 after `seconds`, or at the Unix time `expires` if that is sooner.
    """
    container = {
        "name": CONTAINER,
        "image": run.software.container_image or run.machines[0].vm_spec.image or _DEFAULT_IMAGE,
        "command": ["python3", "-c", _WAIT, str(seconds), str(expires)],
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    return {
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
