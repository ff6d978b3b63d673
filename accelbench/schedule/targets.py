"""The schedulers: what each needs beyond the plan, and the files that it gets."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.config.addresses import parse_bucket
from accelbench.schedule import inputs, kubernetes
from accelbench.schedule.plan import Plan, Schedule

_INHERITED_VARIABLES = (
    *("PATH", "PYTHONPATH", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"),
    *("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_DEFAULT_REGION"),
    *("CLOUDSDK_CONFIG", "KUBECONFIG", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
)
"""They choose the programs, the account and the history, and hold no secret."""
_ROLES = ("compute.instanceAdmin.v1", "compute.securityAdmin", "tpu.admin")
_GITHUB_MINUTES, _CLOUD_RUN_MINUTES = 6 * 60, 7 * 24 * 60
_MOUNT = "/mnt/history"


def _systemd(plan: Plan) -> Schedule:
    files = {
        f"{name}.{unit}": (f"systemd.{unit}", {"words": words, "is_sweep": name != plan.name})
        for name, words in plan.jobs.items()
        for unit in ("service", "timer")
    }
    return Schedule(plan, files, _this_machine())


def _cron(plan: Plan) -> Schedule:
    files = {
        f"{plan.name}.{kind}": (f"cron.{kind}", dict[str, Any]()) for kind in ("crontab", "sh")
    }
    return Schedule(plan, files, _this_machine())


def _github(plan: Plan) -> Schedule:
    here = Path.cwd()
    if not (here / ".git").exists() and any((up / ".git").exists() for up in here.parents):
        raise errors.Config.InvalidValue(
            "A workflow starts at the top of the repository. Run pkb schedule there."
        )
    outputs = {
        name: getattr(plan.flags, name) or f"accelbench-{file}"
        for name, file in (
            ("report_path", "report.html"),
            ("summary_path", "summary.md"),
            ("junit_path", "junit.xml"),
        )
    }
    plan, shared = _hosted(plan, "GitHub Actions", _GITHUB_MINUTES, outputs)
    files = {
        f"{plan.name}.yml": ("github.yml", {"is_sweep": False}),
        f"{plan.name}-sweep.yml": ("github.yml", {"is_sweep": True}),
    }
    return Schedule(plan, files, shared | {"outputs": outputs})


def _cloud_run(plan: Plan) -> Schedule:
    if any(run.flags.get("gcp_use_iap") for run in plan.runs):
        raise errors.Config.InvalidValue(
            "A Cloud Run job has no gcloud for --gcp_use_iap. It joins the machines' network."
        )
    added = {
        "report_path": plan.flags.report_path or f"{_MOUNT}/{plan.name}.html",
        "ssh_via_internal_ip": "true",  # Its public address changes, so no firewall can admit it.
    }
    plan, shared = _hosted(plan, "Cloud Run", _CLOUD_RUN_MINUTES, added)
    files: dict[str, tuple[str, dict[str, Any]]] = {"Dockerfile": ("cloudrun.Dockerfile", {})}
    for job, words in plan.jobs.items():
        given = {"job": job, "words": words, "is_sweep": job != plan.name}
        files[f"{job}.job.yaml"] = ("cloudrun.job.yaml", given)
        files[f"{job}.trigger.json"] = ("cloudrun.trigger.json", given)
    region, first = plan.flags.schedule_region, plan.runs[0].flags
    network = {"network": first.get("gce_network_name") or "default"}
    if subnet := first.get("gce_subnet_name"):
        network["subnetwork"] = subnet
    shared |= {
        "region": region,
        "image": f"{region}-docker.pkg.dev/{shared['project']}/accelbench/{plan.name}",
        "network": network,
        "mount": _MOUNT,
    }
    return Schedule(plan, files, shared)


TARGETS: dict[str, Callable[[Plan], Schedule]] = {
    "systemd": _systemd,
    "cron": _cron,
    "github": _github,
    "cloudrun": _cloud_run,
    "kubernetes": kubernetes.schedule,
}


def _this_machine() -> dict[str, Any]:
    script = Path(sys.argv[0]).absolute()
    # pkb.py brings its environment up to date after a `git pull`.
    start = [str(script)] if script.name == "pkb.py" else ["-P", "-m", "accelbench"]
    return {
        "pkb": [sys.executable, *start],
        "here": os.getcwd(),
        "environment": {
            name: os.environ[name] for name in _INHERITED_VARIABLES if os.environ.get(name)
        },
    }


def _hosted(
    plan: Plan, runner: str, most_minutes: int, added: dict[str, str]
) -> tuple[Plan, dict[str, Any]]:
    """For a runner that begins each night with nothing but this folder's committed files."""
    flags = plan.flags
    rented = {each.cloud for run in plan.runs for each in run.machines if each.abilities.is_rented}
    if others := rented - {"GCP"}:
        raise errors.Config.InvalidValue(
            f"The files for {runner} log in to GCP alone. For {min(others)}, use systemd or cron."
        )
    if any(each.abilities.is_pod for run in plan.runs for each in run.machines):
        raise errors.Config.InvalidValue(
            f"The files for {runner} log in to no cluster. Use pkb schedule kubernetes."
        )
    if not flags.history_bucket:
        raise errors.Config.MissingOption(
            f"{runner} keeps no disk from night to night. Give --history_db=gs://BUCKET/PREFIX."
        )
    if (excess := plan.hosted_minutes - most_minutes) > 0:
        raise errors.Config.InvalidValue(
            f"{runner} stops a job after {most_minutes:,} minutes, and teardown needs some of "
            f"them. Give --deadline_minutes={int(flags.deadline_minutes - excess)} or less."
        )
    if not (project := plan.runs[0].placement.project):
        raise errors.Config.MissingOption(f"{runner} needs --project, to log in to it.")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", project):
        raise errors.Config.InvalidValue(f"--project: expected a project's id, got '{project}'.")
    is_clone = Path("pkb.py").is_file() and Path("accelbench").is_dir()
    if not (flags.schedule_source or is_clone):
        raise errors.Config.MissingOption(
            f"{runner} has to install accelbench. Give --schedule_source=GIT_ADDRESS#REVISION, "
            "or run pkb schedule in a clone of it."
        )
    address, _, revision = (flags.schedule_source or "").partition("#")
    acts_as_another = any(
        run.flags.get("gcp_service_account") or any(machine.tpu for machine in run.machines)
        for run in plan.runs
    )
    written = (
        *(flags.history_bucket, flags.archive_bucket),
        *(flags.cloud_storage_bucket, flags.hourly_partitioned_cloud_storage_bucket),
    )
    shared = {
        "buckets": list(dict.fromkeys(parse_bucket(each)[0] for each in written if each)),
        "project": project,
        "account": f"accelbench@{project}.iam.gserviceaccount.com",
        "roles": [*_ROLES, *["iam.serviceAccountUser"] * acts_as_another],
        "address": address,
        "revision": revision,
    }
    typed = {
        **plan.typed,
        **inputs.on_runner(plan.typed),
        **{name: [text] for name, text in added.items()},
    }
    return replace(plan, typed=typed), shared
