"""The storage under test, as each machine sees it."""

import hashlib
import logging
import posixpath
import re
from collections import Counter
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.plan import Plan
from accelbench.benchmarks.storage.sizing import Files
from accelbench.config.specs import RunSpec
from accelbench.datasets.catalogue import GB
from accelbench.packages import gcsfuse
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

_COMPLETE = "complete"
_NOT_OF_THE_SHAPE = ("dataset.num_files_", "dataset.record_length_resize", "dataset.generation_")
_CREDENTIALS = {"gs": "gcp_service_account", "s3": "aws_ec2_instance_profile"}
_LIST_KEPT = f'for each in "$0"-*/{_COMPLETE}; do test ! -e "$each" || echo "$each"; done'


def clients(spec: BenchmarkSpec[Any]) -> list[Vm]:
    """Local's machines are all one, with one memory and one page cache."""
    return spec.vms[:1] if all(vm.abilities.is_controller for vm in spec.vms) else spec.vms


def warn_if_locked_out(config: RunSpec) -> None:
    """Only a warning, since a bucket may be open, or an image may hold keys."""
    place = config.options.data_dir or ""
    flag = _CREDENTIALS.get(place.partition("://")[0])
    if (
        flag
        and config.rents_machines
        and not (config.flags.get(flag) or config.options.s3_endpoint)
    ):
        _log.warning("Rented machines have no credentials for %s without --%s.", place, flag)


def kept_name(plan: Plan) -> str:
    """The same for data sets that differ only in their number of files."""
    shape = sorted(
        (name, float(value) if isinstance(value, int) else value)
        for name, value in (plan.base | plan.changes).items()
        if name.startswith("dataset.") and not name.startswith(_NOT_OF_THE_SHAPE)
    )
    return f"dlio-{plan['dataset.format']}-{hashlib.sha256(repr(shape).encode()).hexdigest()[:8]}"


class Target:
    """All that a run writes lies in a folder of its own, except data that is to be kept."""

    def __init__(self, spec: BenchmarkSpec[Options]) -> None:
        self._spec = spec
        self._options = spec.options
        self._vms = clients(spec)
        self.own = f"accelbench-{spec.uuid}"
        parts = re.fullmatch(r"(gs|s3)://([^/]+)/*(.*?)/*", spec.options.data_dir or "")
        self.scheme, self.bucket, self._prefix = parts.groups() if parts else ("", "", "")

    def folder(self, vm: Vm, name: str = "") -> str:
        """For S3 it is a path in the bucket."""
        if self.scheme:
            mounted = gcsfuse.mount_point(vm, self.own) * (self.scheme == "gs")
            return "/".join(filter(None, (mounted, self._prefix, name)))
        owner = self._vms[0] if getattr(self._spec, "has_one_scratch", False) else vm
        root = self._options.data_dir or owner.GetScratchDir()
        return f"{root.rstrip('/')}/{name}".rstrip("/") or "/"

    def mounts(self, vm: Vm) -> list[str]:
        """What a container needs. Its engine may not enter the user's FUSE mount, only pass it."""
        data = None if self.scheme else self.folder(vm)
        if self.scheme == "gs":
            data = posixpath.dirname(gcsfuse.mount_point(vm, self.own))
        return [folder for folder in (data, self._options.checkpoint_dir) if folder]

    def address(self, name: str) -> str:
        """As the user would write it."""
        if not self.scheme:
            return self.folder(self._vms[0], name)
        return f"{self.scheme}://{'/'.join(filter(None, (self.bucket, self._prefix, name)))}"

    def checkpoints(self, vm: Vm) -> str:
        root = self._options.checkpoint_dir
        return (
            f"{root}/{self.own}/checkpoints" if root else f"{self.folder(vm, self.own)}/checkpoints"
        )

    def open(self) -> bool | None:
        """Returns whether all machines see the same files, if that can be told."""
        if self._vms[0].abilities.shares_folders and not self._options.data_dir:
            # In a shared home the nodes' scratch folders lie side by side, and one will do.
            look = ["test", "-d", self._vms[0].GetScratchDir()]
            sees = in_parallel(lambda vm: vm.TryRemoteCommand(look), self._vms[1:])
            self._spec.has_one_scratch = all(sees)
        if self.scheme == "gs":
            flags = self._options.gcsfuse_flags
            in_parallel(lambda vm: gcsfuse.mount(vm, self.bucket, self.own, flags), self._vms)
        elif not self.scheme:
            in_parallel(lambda vm: _require(vm, self.folder(vm), "--dlio_data_dir"), self._vms)
        if folder := self._options.checkpoint_dir:
            in_parallel(lambda vm: _require(vm, folder, "--dlio_checkpoint_dir"), self._vms)
        for vm in self._vms:  # Cleanup may never be called.
            own = [] if self.scheme else [self.folder(vm, self.own)]
            own += [f"{folder}/{self.own}"] if folder else []
            vm.set_undo("DLIO's files", ["rm", "-rf", *own], removes_files=True)
        return True if self.scheme or len(self._vms) == 1 else self._is_shared()

    def _is_shared(self) -> bool | None:
        first, *others = self._vms
        if not first.TryRemoteCommand(["mkdir", "-p", self.folder(first, self.own)]):
            return None
        sees = in_parallel(
            lambda vm: vm.TryRemoteCommand(["test", "-d", self.folder(vm, self.own)]), others
        )
        if any(sees) and not all(sees):
            apart = ", ".join(vm.name for vm, seen in zip(others, sees, strict=True) if not seen)
            raise errors.Setup.InvalidSetupError(
                f"{self.folder(first)} is shared by some machines, but not by {apart}."
            )
        return all(sees)

    def file_system(self) -> str:
        if self.scheme:
            return {"gs": "gcsfuse", "s3": "s3"}[self.scheme]
        return _disk_free(self._vms[0], self.folder(self._vms[0]))[1]

    def find_kept(self, plan: Plan, needed: Files) -> tuple[str, Files] | None:
        """The smallest data set that an earlier run left, and that will do."""
        if self.scheme == "s3" or not self._options.data_dir:
            return None

        def on(vm: Vm) -> set[Files]:
            found = vm.RemoteCommand(["sh", "-c", _LIST_KEPT, self.folder(vm, kept_name(plan))])[0]
            counts = re.findall(rf"-(\d+)-(\d+)/{_COMPLETE}$", found, re.MULTILINE)
            return {Files(int(train), int(valid)) for train, valid in counts}

        for files in sorted(set.intersection(*in_parallel(on, self._vms))):
            if files.train >= needed.train and files.valid >= needed.valid:
                return self.name_to_keep(plan, files), files
        return None

    @staticmethod
    def name_to_keep(plan: Plan, files: Files) -> str:
        return f"{kept_name(plan)}-{files.train}-{files.valid}"

    def mark_complete(self, name: str) -> None:
        for vm in self._vms * (self.scheme != "s3"):
            vm.RemoteCommand(["sh", "-c", ': >"$0"', self.folder(vm, f"{name}/{_COMPLETE}")])

    def require_room(self, data_bytes: int, checkpoint_bytes: int) -> None:
        def on(vm: Vm) -> None:
            data = None if self.scheme else self.folder(vm)  # A bucket has no size.
            wanted, free = Counter[str](), {}
            for folder, size in (
                (data, data_bytes),
                (self._options.checkpoint_dir or data, checkpoint_bytes),
            ):
                if not (folder and size):
                    continue
                if not vm.TryRemoteCommand(["test", "-w", folder]):
                    raise errors.Setup.InvalidSetupError(f"On {vm.name}, {folder} is read-only.")
                available, _, mount_point = _disk_free(vm, folder)
                wanted[mount_point] += size
                free[mount_point] = available
            for mount_point, size in wanted.items():
                if size > free[mount_point]:
                    raise errors.Setup.InvalidConfigurationError(
                        f"On {vm.name}, {mount_point} has {free[mount_point] / GB:,.1f} GB free, "
                        f"and the data and checkpoints take {size / GB:,.1f} GB. Give a larger "
                        "--dlio_data_dir, fewer accelerators or a smaller --scale."
                    )

        in_parallel(on, self._vms)

    def remove_checkpoints(self) -> None:
        for vm in self._vms:  # In turn: machines that share a folder would trip over each other.
            vm.RemoteCommand(["rm", "-rf", self.checkpoints(vm)])

    def close(self, unfinished: str | None) -> None:
        """Removes what the run made, with a data set that was to be kept and is `unfinished`."""
        names = [*filter(None, (self.own, unfinished))] * (self.scheme != "s3")
        try:
            for vm in self._vms:
                folders = [self.folder(vm, name) for name in names]
                if self._options.checkpoint_dir:
                    folders.append(f"{self._options.checkpoint_dir}/{self.own}")
                vm.RobustRemoteCommand(["rm", "-rf", *folders])
        except errors.Error:  # The storage outlasts a machine that was taken away.
            left = [self.address(name) for name in names] if self._options.data_dir else []
            if self._options.checkpoint_dir:
                left.append(f"{self._options.checkpoint_dir}/{self.own}")
            if left:
                _log.warning("The run's files may remain. Remove %s.", " and ".join(left))
            raise
        finally:
            if self.scheme == "gs":
                in_parallel(lambda vm: gcsfuse.unmount(vm, self.own), self._vms)


def _require(vm: Vm, folder: str, flag: str) -> None:
    """Making it would hide a mount that failed, and measure the disk beneath."""
    if not vm.TryRemoteCommand(["test", "-d", folder]):
        raise errors.Setup.InvalidConfigurationError(f"{flag}: {vm.name} has no folder {folder}.")


def _disk_free(vm: Vm, folder: str) -> tuple[int, str, str]:
    """The free bytes, the kind of file system, and its mount point."""
    table = vm.RemoteCommand(["df", "--block-size=1", "--output=avail,fstype,target", folder])[0]
    free, kind, mount_point = table.splitlines()[-1].split(maxsplit=2)
    return int(free), kind, mount_point
