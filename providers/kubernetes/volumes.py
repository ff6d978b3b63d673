"""A pod's folders: shared memory, scratch space, the cache, and the user's claims."""

import logging
from pathlib import PurePosixPath
from typing import NamedTuple

from accelbench import errors
from accelbench.config.options import build
from accelbench.config.specs import RunSpec
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.options import Options
from accelbench.storage import ON_MACHINE

_log = logging.getLogger(__name__)
_Invalid = errors.Config.InvalidValue

SCRATCH, _CACHE, _SHARED_MEMORY = "/accelbench/scratch", "/accelbench/cache", "/dev/shm"
SCRATCH_MOUNT = {"name": "scratch", "mountPath": SCRATCH}


class _Claim(NamedTuple):
    name: str
    path: PurePosixPath
    is_read_only: bool


def cache_folder(options: Options) -> str:
    return f"{_CACHE}/accelbench" if options.cache_claim else f"{SCRATCH}/cache"


def of(options: Options) -> tuple[list[Json], list[Json]]:
    """The pod's volumes, and its container's mounts."""
    volumes = [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "scratch", **_scratch(options)},
    ]
    mounts: list[Json] = [{"name": "shm", "mountPath": _SHARED_MEMORY}, dict(SCRATCH_MOUNT)]
    claims = _claims(options)
    # A pod that has one claim as two volumes never starts.
    for number, name in enumerate(dict.fromkeys(each.name for each in claims)):
        uses, volume = [each for each in claims if each.name == name], f"claim-{number}"
        source = {"claimName": name, "readOnly": all(each.is_read_only for each in uses)}
        volumes.append({"name": volume, "persistentVolumeClaim": source})
        mounts += [
            {"name": volume, "mountPath": str(each.path), "readOnly": each.is_read_only}
            for each in uses
        ]
    return volumes, mounts


def requests(options: Options) -> dict[str, str]:
    """Of the node's own disk."""
    is_on_node = options.scratch_size and not options.scratch_class
    return {"ephemeral-storage": str(options.scratch_size)} if is_on_node else {}


def _scratch(options: Options) -> Json:
    if not options.scratch_class:
        return {"emptyDir": {}}
    if not options.scratch_size:
        raise errors.Config.MissingOption("--k8s_scratch_class needs a --k8s_scratch_size.")
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": options.scratch_class,
        "resources": {"requests": {"storage": options.scratch_size}},
    }
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}  # The pod owns the claim.


def _claims(options: Options) -> list[_Claim]:
    claims: list[_Claim] = []
    for text in options.volume_claims:
        name, folder, *mode = text.split(":")
        path = PurePosixPath(folder)
        if path.is_relative_to("/accelbench") or str(path) in ("/", _SHARED_MEMORY):
            raise _Invalid(f"--k8s_volume_claims: {path} is taken. Choose a path such as /data.")
        if path in (each.path for each in claims):
            raise _Invalid(f"--k8s_volume_claims: two claims cannot both be at {path}.")
        claims.append(_Claim(name, path, bool(mode)))
    if options.cache_claim:
        claims.append(_Claim(options.cache_claim, PurePosixPath(_CACHE), False))
    return claims


def check_paths(run: RunSpec, *, is_default_image: bool) -> None:
    """Of the folders that flags name in the pods. A patch may mount anything anywhere."""
    options = build(Options, run.flags)
    claims = _claims(options)
    if options.pod_patch:
        return

    def claim_of(path: str) -> _Claim | None:
        above = (each for each in claims if PurePosixPath(path).is_relative_to(each.path))
        return max(above, key=lambda each: len(each.path.parts), default=None)

    texts = {flag: value for flag, value in run.flags.items() if isinstance(value, str)}
    for flag, text in texts.items():
        path = text.removeprefix(ON_MACHINE)
        is_read_there = path != text or flag == "from_checkpoint"
        if is_read_there and path.startswith("/") and is_default_image and not claim_of(path):
            raise _Invalid(
                f"--{flag}: {path} is on no claim, and a new pod will not have it. Mount one with "
                "--k8s_volume_claims=CLAIM:/PATH."
            )
    if texts.get("dlio_data_dir", "").startswith("gs://"):
        raise _Invalid(
            "--dlio_data_dir: a pod may not start gcsfuse. Give a folder on a claim of GKE's "
            "Cloud Storage FUSE driver, with --k8s_volume_claims=CLAIM:/PATH."
        )
    for flag in ("data_root", "checkpoint_dir"):
        if not (path := texts.get(flag, "")).startswith("/"):
            continue
        if not (claim := claim_of(path)):
            _log.warning("--%s: %s is on no claim, so it is deleted with the pods.", flag, path)
        elif claim.is_read_only:
            raise _Invalid(f"--{flag}: {path} is on the claim {claim.name}, which is read-only.")
