"""The flags for checkpoints, and what can be said about them before there are machines."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from accelbench import errors
from accelbench.config.addresses import parse_bucket
from accelbench.config.checks import check_absolute, check_positive
from accelbench.config.options import option
from accelbench.config.specs import MachineSpec, RunSpec

DEFAULT_MINUTES = 15
_WRITING_SCOPE = re.compile(
    r"storage-(rw|full)|devstorage\.(read_write|full_control)|cloud-platform"
)


def is_bucket(place: str) -> bool:
    return place.startswith("gs://")


def _check_place(place: str) -> None:
    if is_bucket(place):
        # Orbax reads the address as a URL, and gcsfs as a pattern.
        if not re.fullmatch(r"gs://[-\w.]+(/[-\w=+][-\w=+.]*)*/?", place, re.ASCII):
            raise ValueError(
                "expected gs://BUCKET/PATH, with only letters, digits and -_.=+ in it."
            )
        parse_bucket(place)
    elif "://" in place:
        raise ValueError(
            "Orbax can use only gs:// and folders. For other storage, mount it on the machines."
        )
    elif re.search(r"[*?[]", place):  # It would write checkpoints there that cannot be read.
        raise ValueError(f"Orbax takes *, ? and [ for a pattern, so it cannot use '{place}'.")
    else:
        check_absolute(place)


@dataclass(frozen=True)
class Options:
    """All default to None, since a default would be a label, and start new series."""

    checkpoint_dir: str | None = option(
        None,
        "gs://BUCKET/PATH, or a folder that all the machines share. Training saves checkpoints in "
        "it, and after a preemption --retries goes on from the last.",
        name="checkpoint_dir",
        check=_check_place,
    )
    checkpoint_minutes: float | None = option(
        None,
        f"The time between checkpoints. Default: {DEFAULT_MINUTES}.",
        name="checkpoint_minutes",
        check=check_positive,
    )
    keep_checkpoint: bool | None = option(
        None,
        "Leaves a checkpoint of the run's end. Otherwise a run that ends removes its own.",
        name="keep_checkpoint",
    )
    from_checkpoint: str | None = option(
        None,
        "The folder of checkpoints that an earlier run left, to go on from or to evaluate.",
        name="from_checkpoint",
        check=_check_place,
    )

    @property
    def keeps_checkpoint(self) -> bool:
        return bool(self.keep_checkpoint)

    @property
    def checkpoint_places(self) -> dict[str, str]:
        """Those that were given, by flag."""
        places = {"checkpoint_dir": self.checkpoint_dir, "from_checkpoint": self.from_checkpoint}
        return {flag: place for flag, place in places.items() if place}


def check(config: RunSpec) -> None:
    options: Options = config.options
    for flag in ("checkpoint_minutes", "keep_checkpoint"):
        if getattr(options, flag) and not options.checkpoint_dir:
            raise errors.Config.MissingOption(f"--{flag} needs a --checkpoint_dir.")
    if options.from_checkpoint and _is_set(config):
        raise errors.Config.InvalidValue(
            "--from_checkpoint goes on with one run, so leave out --mlperf_runs."
        )
    for flag, place in options.checkpoint_places.items():
        writes = flag == "checkpoint_dir"
        for machine in config.machines:
            if is_bucket(place):
                problem = _why_locked_out(config, machine, writes=writes)
            else:
                problem = _why_out_of_reach(config, machine, place, writes=writes)
            if problem:
                raise errors.Config.InvalidValue(f"--{flag}: {problem}")


def _is_set(config: RunSpec) -> bool:
    return getattr(config.options, "runs", "1") != "1"


def _is_bare(machine: MachineSpec) -> bool:
    """With an image or a script of the user's, it might have a mount or a key."""
    own = machine.vm_spec
    is_custom = own.boot_startup_script or own.vm_metadata or own.image or own.image_family
    return machine.abilities.is_rented and not is_custom


def _why_locked_out(config: RunSpec, machine: MachineSpec, *, writes: bool) -> str | None:
    if not _is_bare(machine):
        return None
    if machine.abilities.bucket_scheme != "gs":
        return (
            f"machines on {machine.cloud} have no credentials for gs://. Give a folder on a file "
            "system that a boot_startup_script mounts."
        )
    scopes = " ".join(
        config.flags.get("gcloud_scopes") or ["cloud-platform" if machine.tpu else ""]
    )
    may_read = not writes and re.search(r"storage-ro|devstorage\.read_only", scopes)
    has_account = machine.tpu or config.flags.get("gcp_service_account")
    if has_account and (may_read or _WRITING_SCOPE.search(scopes)):
        return None
    return (
        "the machines may not use a bucket. Give --gcloud_scopes=storage-rw, and a "
        "--gcp_service_account that has roles/storage.objectUser on it."
    )


def _why_out_of_reach(
    config: RunSpec, machine: MachineSpec, folder: str, *, writes: bool
) -> str | None:
    if machine.abilities.is_controller and not (writes or os.path.isdir(folder)):
        return f"there is no folder {folder}."
    if not _is_bare(machine):
        return None
    way_out = "Give gs://BUCKET/PATH, or mount a file system there with a boot_startup_script."
    if not writes:
        return f"a new machine will not have {folder}. {way_out}"
    if len(config.machines) > 1:
        return f"all the machines must see the same {folder}, and new ones share none. {way_out}"
    return None


def caveats(config: RunSpec, *, is_full: bool) -> Iterator[str]:
    place = config.options.checkpoint_dir
    if not place:
        if is_full and config.lifecycle.retries and _is_preemptible(config):
            yield (
                "After a preemption, training starts again from its first step. To go on from a "
                "checkpoint, give --checkpoint_dir: see docs/checkpoints.md."
            )
        return
    if config.rents_machines and not is_bucket(place):
        unless = "" if all(map(_is_bare, config.machines)) else ", unless it is on shared storage"
        yield (
            f"The checkpoints in {place} are deleted with the machines{unless}. After a "
            "preemption, training then starts again from its first step."
        )
    elif _is_preemptible(config) and not config.lifecycle.retries:
        yield "Without --retries, nothing goes on from a checkpoint after a preemption."
    if _is_set(config):
        yield "A run that goes on from a checkpoint does not count towards the set's score."


def _is_preemptible(config: RunSpec) -> bool:
    flags = config.flags
    return bool(
        flags.get("gce_preemptible_vms")
        or flags.get("aws_spot_instances")
        or flags.get("gce_provisioning_model") == "SPOT"
        or any(m.vm_spec.preemptible or m.vm_spec.use_spot_instance for m in config.machines)
        or any(tpu.tpu_preemptible for tpu in config.tpu_groups.values())
    )
