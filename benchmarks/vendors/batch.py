"""A submission that is a Slurm batch script: on a cluster that we make, or in a held allocation."""

import contextlib
import re
import shlex
from collections.abc import Sequence

from accelbench import errors
from accelbench.benchmarks.vendors.description import Submission
from accelbench.benchmarks.vendors.workspace import Workspace
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.packages import nvidia_driver, pyxis, shared_folder, slurm
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.runtimes import enroot
from accelbench.runtimes.docker import Docker

# NVIDIA's scripts ask for PMIx unless they are told otherwise, and not every Slurm has it.
_RUN_IN_PLACE = """
srun --mpi=pmix --nodes=1 --ntasks=1 true 2>/dev/null || : "${SLURM_MPI_TYPE:=pmi2}"
export SLURM_MPI_TYPE
exec bash "$1"
"""
# With a node down the job would wait for ever.
_SUBMIT = """
name=$1 output=$2
shift 2
down=$(sinfo --noheader --list-reasons --format='%n is out of service: %E') || exit
if [ -n "$down" ]; then echo "$down" >&2; exit 1; fi
trap 'scancel --name="$name"' EXIT
: >"$output"
sbatch --wait --quiet --job-name="$name" --output="$output" ${WALLTIME:+"--time=$WALLTIME"} "$@" &
job=$!
tail --lines=+1 --follow --sleep-interval=0.2 --pid=$job "$output"
wait $job
"""
_CANCEL = """
scancel --name="$0" || exit
while [ -n "$(squeue --noheader --name="$0")" ]; do sleep 0.2; done
"""
_CANCEL_SECONDS = 120
_OF_A_JOB = re.compile(r"pyxis_(\d+[._].*|.*_\d+)")
"""A container with a job's number in its name, which no later job would use."""
# A script finds its folder from the job's Command, which in a held allocation is not the script.
_SCONTROL = """#!/bin/bash
if [ "$1 $2" != "show job" ]; then exec {scontrol} "$@"; fi
set -o pipefail
{scontrol} "$@" | script={script} awk '/^ *Command=/ {{ $0 = "   Command=" ENVIRON["script"] }} 1'
"""


def check_paths(submission: Submission, what: str, paths: Sequence[str]) -> None:
    """A script names one path for all nodes, unquoted and in lists of mounts."""
    if len(set(paths)) > 1:
        raise errors.Config.InvalidValue(
            f"{submission} needs {what} at one path on all hosts, not at "
            f"{' and '.join(dict.fromkeys(paths))}. Give them the same user and mount points."
        )
    if re.search(r"[\s,:=]", paths[0]):
        raise errors.Config.InvalidValue(
            f"{submission} cannot have {what} at '{paths[0]}': a space or one of ,:= splits it."
        )


class BatchWorkspace(Workspace):
    """It has one path on all hosts, and its logs lie on the first."""

    def __init__(self, vms: Sequence[Vm], submission: Submission, run_id: str, run: RunSpec):
        super().__init__(vms[0], submission, run_id, run)
        self._vms, self._others = vms, vms[1:]
        self._script = f"{self._folder}/{submission.batch_script}"

    def _place(self) -> str:
        return self.vm.transport.cache_folder

    def provide_cluster(self) -> None:
        if self._submission.image_name.startswith("/"):  # A wrong path is quick to find.
            self.provide_image()
        if self.vm.allocation:
            self._check_allocation()
            scontrol = self.vm.RemoteCommand("type -P scontrol")[0].strip()
            quoted = {"scontrol": shlex.quote(scontrol), "script": shlex.quote(self._script)}
            self._write_tool("scontrol", _SCONTROL.format(**quoted))
        else:
            self._form_cluster()
        if self.vm.TryRemoteCommand(["grep", "-q", "enroot remove", self._script]):
            in_parallel(self._require_no_containers, self._vms)

    def _require_no_containers(self, vm: Vm) -> None:
        listed = vm.RemoteCommand(["enroot", "list"], ignore_failure=True)[0].split()
        if names := [name for name in listed if not _OF_A_JOB.fullmatch(name)]:
            raise errors.Setup.InvalidSetupError(
                f"{self._submission} removes every Enroot container of yours, and {vm.name} has "
                f"{', '.join(names)}. Save them with `enroot export`, and remove them yourself."
            )

    def _form_cluster(self) -> None:
        check_paths(self._submission, "its code", [vm.transport.cache_folder for vm in self._vms])
        if self._submission.accelerator == "gpu":
            in_parallel(self._require_every_gpu, self._vms)
        if self._submission.has_image:
            in_parallel(lambda vm: vm.Install("pyxis"), self._vms)
        slurm.form(self._vms)
        in_parallel(self._join, self._strangers())

    def _require_every_gpu(self, vm: Vm) -> None:
        if vm.labels["num_gpus"] < nvidia_driver.QueryNumberOfGpus(vm):
            raise errors.Config.InvalidValue(
                f"{self._submission} takes every GPU of {vm.name}, where CUDA_VISIBLE_DEVICES "
                "leaves some out."
            )

    def _join(self, vm: Vm) -> None:
        self._check_out(vm)
        # The first rank leaves an index of the data among the logs, for the others to read.
        shared_folder.mount(vm, self.vm, self._logs)

    def _strangers(self) -> list[Vm]:
        """The hosts that do not see the first one's files."""
        sign = f"{self._logs}/shared"
        self.vm.RemoteCommand(["mkdir", "-p", sign])
        sees = in_parallel(lambda vm: vm.TryRemoteCommand(["ls", sign]), self._others)
        return [vm for vm, it in zip(self._others, sees, strict=True) if not it]

    def _check_allocation(self) -> None:
        check_paths(self._submission, "its code", [self._root])
        if self._submission.has_image and not pyxis.is_loaded(self.vm):
            raise errors.Setup.InvalidSetupError(
                f"{self._submission} needs Pyxis and Enroot, and this cluster's srun has no "
                "--container-image. Ask its administrator for them."
            )
        if strangers := self._strangers():
            raise errors.Setup.InvalidSetupError(
                f"{self._submission} needs a folder that all nodes share, and {strangers[0].name} "
                f"does not see {self._root} of {self.vm.name}."
            )

    def provide_image(self) -> str:
        """Returns the path of a file that every node has. It stays, for the next run."""
        name = source = self._submission.image_name
        roots = in_parallel(lambda vm: staging.root_on(vm, self._run), self._vms)
        if not name.startswith("/"):
            check_paths(self._submission, "its image", roots)
        docker = Docker(self.vm, name, gpus=(), build=self._build)
        if from_docker := bool(docker.build) or self._is_in(docker):
            docker.install()
            source = self.vm.labels["container_image_id"]
        for vm in self._vms:
            vm.labels["container_image"] = name
        folder = f"{roots[0]}/images"
        return enroot.provide_image(self._vms, source, folder, from_docker=from_docker)

    def _is_in(self, docker: Docker) -> bool:
        """An image that the user built on the first host need be in no registry."""
        inspect = docker.client("image", "inspect", "--", docker.image)
        return self.vm.abilities.container_engine == "docker" and self.vm.TryRemoteCommand(inspect)

    def _command(self, run_number: int) -> list[str]:
        if self.vm.allocation:
            in_place = ["bash", "-c", _RUN_IN_PLACE, "batch", self._script]
            return self._start(in_place, self._tools)
        options = [f"--nodes={len(self._vms)}", "--exclusive", "--no-requeue"]
        if self._submission.accelerator == "gpu":
            options.append(f"--gres=gpu:{nvidia_driver.QueryNumberOfGpus(self.vm)}")
        job = [self._name, f"{self._root}/job-{run_number}.out", *options, self._script]
        submit = self._start(["bash", "-c", _SUBMIT, "batch", *job], tools="")
        return slurm.command(*submit)

    def remove(self) -> None:
        with contextlib.ExitStack() as afterwards:  # Last first, and whatever fails.
            afterwards.callback(in_parallel, self._remove_from, self._others)
            afterwards.callback(self._remove_from, self.vm)
            was_submitted = self.vm.TryRemoteCommand(f"ls {shlex.quote(self._root)}/job-*.out")
            if was_submitted:
                cancel = slurm.command("sh", "-c", _CANCEL, self._name)
                self.vm.RemoteCommand(cancel, timeout=_CANCEL_SECONDS)

    def _remove_from(self, vm: Vm) -> None:
        shared_folder.unmount(vm, self._logs)
        vm.RemoteCommand(["rm", "-rf", self._root])
