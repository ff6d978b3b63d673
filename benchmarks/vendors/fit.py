"""Whether a submission can run on the machines: as ordered, and then as found."""

import logging
import re

from accelbench import errors
from accelbench.benchmarks.training import advice, ordered
from accelbench.benchmarks.vendors.description import Submission
from accelbench.config.settings import LOCAL, ROOTLESS, SLURM
from accelbench.config.specs import RunSpec
from accelbench.packages import nvidia_driver
from accelbench.packages.devices import accelerators_of
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)
_Invalid = errors.Config.InvalidValue
_IMAGE_FILE = re.compile(r"/[\w./+@-]+")
_IMAGE_NAME = re.compile(r"(docker://)?[a-z0-9][\w.:@/#-]*(?<!\.sqsh)")


def check_order(submission: Submission, run: RunSpec) -> None:
    wants_tpu = submission.accelerator == "tpu"
    if wants_tpu and not run.tpu_groups:
        raise _Invalid(f"{submission} needs a TPU. Give --tpu_type.")
    if run.tpu_groups and not wants_tpu:
        raise _Invalid(f"{submission} does not run on a TPU. {advice.way_out(run)}")
    rootless = next((each.cloud for each in run.machines if each.cloud in ROOTLESS), None)
    if submission.batch_script:
        _check_cluster(submission, run, rootless)
    elif submission.has_image and rootless:
        raise _Invalid(
            f"{submission} needs Docker, and --cloud={rootless} uses no sudo. "
            "Name a machine in `static_vms`."
        )
    if wants_tpu:
        [asked] = (tpu.tpu_type or "" for tpu in run.tpu_groups.values())
        if (wanted := submission.made_for) and wanted.lower() != asked.lower():
            raise _Invalid(f"{submission} is made for --tpu_type={wanted}, not {asked}.")
        return
    check_hosts(submission, len(run.machines))
    if submission.accelerator == "gpu":
        for machine in run.machines:
            subject = machine.vm_spec.machine_type or "the machine"
            if machine.cloud == SLURM:
                subject = "each node (see --gpu_count)"
            _check_gpus(submission, ordered.gpus_of(machine), subject)


def _check_cluster(submission: Submission, run: RunSpec, rootless: str | None) -> None:
    image = run.software.container_image
    if rootless == LOCAL:
        raise _Invalid(
            f"{submission} needs Slurm, and --cloud=Local uses no sudo to set it up. "
            "Use --cloud=Slurm, or name this machine in `static_vms`."
        )
    if rootless == SLURM and submission.dockerfile and not image:
        raise errors.Config.MissingOption(
            f"--cloud=Slurm has no Docker to build the image of {submission}. Build "
            f"{submission.folder}/{submission.dockerfile} of {submission.repository}, and give "
            "--container_image: its name in a registry, or a .sqsh file on the cluster."
        )
    if image and not (_IMAGE_FILE.fullmatch(image) or _IMAGE_NAME.fullmatch(image)):
        raise _Invalid(
            "--container_image: expected a name such as registry.example.com/team/image:tag, or "
            f"the absolute path of a .sqsh file with no spaces, got '{image}'."
        )


def check_hosts(submission: Submission, count: int) -> None:
    if submission.hosts not in (None, count):
        hosts = "one host" if submission.hosts == 1 else f"{submission.hosts} hosts"
        raise _Invalid(f"{submission} runs on {hosts}, not on {count}. See --num_vms.")


def count_devices(submission: Submission, vm: Vm) -> int:
    """Installs the driver to ask it. Raises if they are not what the submission needs."""
    if submission.accelerator != "gpu":
        found = accelerators_of(vm) if submission.accelerator == "tpu" else vm.accelerators
        return found.count if found else 0
    if not accelerators_of(vm):
        _check_gpus(submission, 0, vm.name)
    nvidia_driver.ensure(vm)
    count: int = vm.labels["num_gpus"]
    _check_gpus(submission, count, vm.name)
    if (wanted := submission.made_for) and wanted.lower() not in vm.labels["gpu_name"].lower():
        _log.warning(
            "%s is tuned for the %s, and may fail on an %s.",
            *(submission, wanted, vm.labels["gpu_name"]),
        )
    return count


def _check_gpus(submission: Submission, count: int | None, subject: str) -> None:
    if count == 0:
        raise _Invalid(f"{submission} needs NVIDIA GPUs, and {subject} has none.")
    if count and submission.devices not in (None, count):
        raise _Invalid(
            f"{submission} is set up for {submission.devices} GPUs, and {subject} has {count}. "
            "Choose another machine, or another config with --mlperf_config."
        )
