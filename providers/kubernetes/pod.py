"""What runs in a pod: its containers, and the way into them."""

from importlib import resources

from accelbench.config.options import build
from accelbench.config.specs import RunSpec
from accelbench.providers.kubernetes import volumes
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.hardware import Hardware
from accelbench.providers.kubernetes.options import Options
from accelbench.runtimes import pod_image
from accelbench.runtimes.pod import WORKING_FOLDER

CONTAINER = "machine"
_TOOLS = f"{volumes.SCRATCH}/tools"

# A pod's spec can replace the image's variables, but not add to them. GKE mounts the driver in
# /usr/local/nvidia. JAX, given the API server's address, fails for want of a token.
_ENTER = f"""
export {WORKING_FOLDER}="$PWD" PATH="$PATH:{_TOOLS}/bin" USER="${{USER:-$(id -un 2>/dev/null)}}"
if [ -d /usr/local/nvidia/lib64 ]; then
  export PATH="$PATH:/usr/local/nvidia/bin"
  export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}/usr/local/nvidia/lib64"
fi
[ -d /var/run/secrets/kubernetes.io ] || unset KUBERNETES_SERVICE_HOST
[ -d /etc/ssl/certs ] || export SSL_CERT_FILE="${{SSL_CERT_FILE:-{_TOOLS}/certificates}}"
[ -w "$HOME" ] && [ "$HOME" != / ] || {{ export HOME={volumes.SCRATCH}/home; mkdir -p "$HOME"; }}
[ -w "${{TMPDIR:-/tmp}}" ] || export TMPDIR="$HOME"
cd && exec "$@"
"""
ENTRY = ("sh", "-c", _ENTER, "accelbench")
"""The words before every command in the container. They do what a login does on a host."""

# As process 1 it inherits every orphan, and gets no signal that it has no handler for.
_WAIT = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
time.sleep(max(min(float(sys.argv[1]), float(sys.argv[2]) - time.time()), 0))
"""


def spec(run: RunSpec, seconds: int, expires: int) -> Json:
    """The first container is the machine. `job` adds its devices, and where it may run.

    Its main process exits with 0 after `seconds`, or at the Unix time `expires` if that is sooner.
    """
    options = build(Options, run.flags)
    pod_volumes, mounts = volumes.of(options)
    cache = volumes.cache_folder(options)
    variables = {"ACCELBENCH_CACHE": cache, "UV_CACHE_DIR": f"{cache}/uv"}
    if not Hardware.of(run).gpu_count:  # CUDA's images ask for all of the node's.
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"
    main = [*ENTRY, "python3", "-I", "-S", "-c", _WAIT, str(seconds), str(expires)]
    machine = _container(CONTAINER, _image(run), main, mounts)
    machine["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    if requests := volumes.requests(options):
        machine["resources"] = {"requests": requests}
    found = {"containers": [machine], "volumes": pod_volumes}
    if options.tools_image and _image(run) not in (pod_image.default(), options.tools_image):
        found["initContainers"] = [_lender(options.tools_image, options)]
    return found


def validate(run: RunSpec) -> None:
    volumes.check_paths(run, is_default_image=_image(run) == pod_image.default())


def folder(run_id: str, machine: str) -> str:
    """The run's. It holds secrets, so it goes with the pod even if the cache is on a claim."""
    return f"{volumes.SCRATCH}/runs/{run_id}-{machine}"


def labels(pod: Json) -> dict[str, str]:
    """The image that was asked for, and the digest of the one that runs."""
    [asked] = (each for each in pod["spec"]["containers"] if each["name"] == CONTAINER)
    found = {"container_image": asked["image"]}
    for status in pod["status"].get("containerStatuses", ()):
        if status["name"] == CONTAINER and status.get("imageID"):
            found["container_image_id"] = status["imageID"].rpartition("@")[2].rpartition("//")[2]
    return found


def _image(run: RunSpec) -> str:
    return run.machines[0].vm_spec.image or run.software.container_image or pod_image.default()


def _lender(image: str, options: Options) -> Json:
    """Only a running container could tell whether the workload's image has Python and bash."""
    source = (resources.files(__package__) / "lender.py").read_text("utf-8")
    command = ["python3", "-I", "-c", source, _TOOLS]
    container = _container("tools", image, command, [dict(volumes.SCRATCH_MOUNT)])
    # A quota on CPUs or memory refuses a pod in which any container is silent about them.
    memory = {"memory": options.memory} if options.memory else {}
    if requests := memory | ({"cpu": options.cpus} if options.cpus else {}):
        container["resources"] = {"requests": requests, "limits": memory}
    return container


def _container(name: str, image: str, command: list[str], mounts: list[Json]) -> Json:
    return {
        "name": name,
        "image": image,
        "command": [word.replace("$", "$$") for word in command],  # The kubelet expands $(NAME).
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
