"""A CronJob for the night and one for the sweep, in the cluster that the suite runs on."""

import base64
import os
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from accelbench import errors
from accelbench.config import secrets, text_files
from accelbench.config.invocation import Invocation, default_temp_dir
from accelbench.providers.kubernetes.options import KUBERNETES
from accelbench.schedule import inputs
from accelbench.schedule.plan import Plan, Schedule

_HOME = PurePosixPath("/var/lib/accelbench")
"""Where the claim is mounted."""
_ROLES = text_files.SHIPPED_CONFIGS / "kubernetes"
_CONFIG_MAP_BYTES = 1 << 20
_STEM_LENGTH = 28
"""Keeps the sweep's name within the 52 characters that a CronJob may have."""
_LOGIN = ("kubeconfig", "context")
"""These are for installing. With both empty, the pod logs in as its service account."""
_OUTPUTS = (
    *("history_db", "temp_dir", "report_path", "summary_path", "junit_path"),
    *("json_path", "csv_path", "completion_status_file"),
)


class _File(NamedTuple):
    """An entry of the ConfigMap."""

    key: str
    path: str
    is_program: bool
    is_text: bool
    content: str
    """In base64, unless it is text."""


def schedule(plan: Plan) -> Schedule:
    flags = plan.flags
    _require_one_namespace(plan)
    kubectl = _kubectl(plan)
    carried = _carried(inputs.find(plan))
    plan = _in_pod(plan)
    makes_claim = not (flags.schedule_claim or flags.history_bucket)
    address, _, revision = (flags.schedule_source or "").partition("#")
    shared = {
        "kubectl": kubectl,
        "namespace_name": plan.runs[0].flags.get("k8s_namespace"),
        "rules": _rules(plan),
        "image": _image(flags),
        "pull_secrets": list(plan.runs[0].flags.get("k8s_image_pull_secrets") or ()),
        "address": address,
        "revision": revision,
        "time_zone": _time_zone(flags),
        "home": str(_HOME),
        "claim": plan.name if makes_claim else flags.schedule_claim,
        "makes_claim": makes_claim,
    }
    files: dict[str, tuple[str, dict[str, Any]]] = {
        f"{plan.name}.yaml": ("kubernetes.yaml", {"carried": carried}),
        f"{plan.name}.Dockerfile": ("kubernetes.Dockerfile", {}),
    }
    if makes_claim:
        files[f"{plan.name}.claim.yaml"] = ("kubernetes.claim.yaml", {})
    return Schedule(plan, files, shared)


def _require_one_namespace(plan: Plan) -> None:
    if others := {each.cloud for run in plan.runs for each in run.machines} - {KUBERNETES}:
        raise errors.Config.InvalidValue(
            f"A CronJob logs in to its own cluster alone, and the suite uses {min(others)}. "
            "Give --cloud=Kubernetes, or use systemd or cron."
        )
    for name in (*_LOGIN, "k8s_namespace"):
        if len({run.flags.get(name) for run in plan.runs}) > 1:
            raise errors.Config.InvalidValue(
                f"A CronJob has rights in one namespace of one cluster, and the suite's runs "
                f"differ in {name}. Give --{name}, or make a suite for each."
            )


def _kubectl(plan: Plan) -> list[str]:
    """As the installer calls it."""
    given = plan.runs[0].flags
    chosen = {
        "kubeconfig": os.path.expanduser(given.get("kubeconfig") or ""),
        "context": given.get("context"),
        "namespace": given.get("k8s_namespace"),
    }
    return ["kubectl", *(f"--{name}={value}" for name, value in chosen.items() if value)]


def _rules(plan: Plan) -> list[dict[str, list[str]]]:
    """One can grant only the rights that one has, and with no Kueue an admin lacks Kueue's."""
    has_queue = any(run.flags.get("k8s_queue") for run in plan.runs)
    files = ["role.yaml", "queue-reader.yaml"] if has_queue else ["role.yaml"]
    return [rule for name in files for rule in yaml.safe_load((_ROLES / name).read_text())["rules"]]


def _in_pod(plan: Plan) -> Plan:
    plan = replace(plan, stem_length=_STEM_LENGTH)
    typed = {**plan.typed, **inputs.on_runner(plan.typed)}
    typed |= {name: [""] for name in _LOGIN if name in plan.runs[0].flags}
    typed |= {name: [path] for name, path in _outputs(plan).items()}
    runs = [
        replace(run, flags={name: value for name, value in run.flags.items() if name not in _LOGIN})
        for run in plan.runs
    ]
    return replace(plan, typed=typed, runs=runs)


def _outputs(plan: Plan) -> dict[str, str]:
    """Moves them to the claim, since the working folder ends with the pod."""
    given = {name: getattr(plan.flags, name) for name in _OUTPUTS}
    given["report_path"] = plan.flags.report_path or f"{plan.name}.html"
    moved = {}
    for flag, name in given.items():
        if not name or name in (plan.flags.history_bucket, default_temp_dir(), "/dev/stdout"):
            continue
        path = _HOME / name.removeprefix("~/")
        if path.parent != _HOME or path.name == "..":
            raise errors.Config.InvalidValue(
                f"--{flag}: the pod has no folder for {name}. "
                f"Give a name with no folder, which is kept in {_HOME}."
            )
        moved[flag] = str(path)
    return moved


def _image(flags: Invocation) -> str:
    if not flags.schedule_image:
        raise errors.Config.MissingOption(
            "A CronJob needs an image that has pkb. Give --schedule_image=REGISTRY/accelbench:TAG, "
            "and --schedule_source=GIT_ADDRESS#REVISION if installing is to build it."
        )
    if flags.schedule_source and "@" in flags.schedule_image:
        raise errors.Config.InvalidValue(
            "--schedule_image: an image that is yet to be built has no digest. Give a tag."
        )
    return flags.schedule_image


def _time_zone(flags: Invocation) -> str:
    if not (name := flags.schedule_time_zone):
        return "Etc/UTC"
    if name not in zoneinfo.available_timezones():
        raise errors.Config.InvalidValue(
            f"--schedule_time_zone: there is no zone {name}. Give one such as Asia/Tokyo."
        )
    hour, minute = map(int, flags.schedule_time.split(":"))
    today = datetime.now(zoneinfo.ZoneInfo(name)).replace(hour=hour, minute=minute, fold=0)
    for start in (today + timedelta(days) for days in range(366)):
        if start.utcoffset() != start.replace(fold=1).utcoffset():
            raise errors.Config.InvalidValue(
                f"The clocks of {name} change at {flags.schedule_time} on {start:%Y-%m-%d}, so "
                "that night would be left out or run twice. Give another --schedule_time."
            )
    return name


def _carried(paths: Sequence[Path]) -> list[_File]:
    sizes = {path: path.stat().st_size for path in paths}
    if (total := sum(sizes.values())) > _CONFIG_MAP_BYTES:
        raise errors.Config.InvalidValue(
            f"The suite's files take {total:,} bytes, and a ConfigMap holds {_CONFIG_MAP_BYTES:,}. "
            f"The largest is {max(sizes, key=sizes.__getitem__)}. "
            "Put large files in the workload's image or on a volume claim."
        )
    return [_file(number, path) for number, path in enumerate(paths)]


def _file(number: int, path: Path) -> _File:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise errors.Config.InvalidValue(f"Cannot read {path}: {error.strerror}.") from None
    if not str(path).isprintable():
        raise errors.Config.InvalidValue(f"A ConfigMap cannot hold the file name {str(path)!r}.")
    text = content.decode(errors="surrogateescape")
    if secrets.are_in(text):
        raise errors.Config.InvalidValue(
            f"{path} holds a secret, and would go into a ConfigMap. "
            "Pass it in a flag, and put that in ACCELBENCH_SECRET_FLAGS."
        )
    is_text = text.endswith("\n") and re.sub(r"[\n\t]", "", text).isprintable()
    return _File(
        key=f"{number}-{re.sub(r'[^A-Za-z0-9_.-]', '_', path.name)[:200]}",
        path=str(path),
        is_program=os.access(path, os.X_OK),
        is_text=is_text,
        content=text if is_text else base64.b64encode(content).decode(),
    )
