"""Trains with a submission's code, and holds its log to the rules of its round."""

import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training.implementation import Implementation, not_comparable, trainers
from accelbench.benchmarks.training.report import Report
from accelbench.benchmarks.vendors import data, description, fit
from accelbench.benchmarks.vendors.batch import BatchWorkspace, check_paths
from accelbench.benchmarks.vendors.options import Options
from accelbench.benchmarks.vendors.workspace import Workspace
from accelbench.config.settings import ROOTLESS
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.datasets.sources import File, Source
from accelbench.mlperf import log, text
from accelbench.packages import nvidia_driver, user_python
from accelbench.parallel import in_parallel
from accelbench.remote.ranks import run_together
from accelbench.remote.vm import Vm
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

_SET_UP_MINUTES = 60  # An image of some 20 GB, and the data.


class Vendor(Implementation):
    def __init__(self, config: RunSpec) -> None:
        super().__init__(config)
        self._options: Options = config.options
        chosen = description.choose(
            self._options.implementation, config.options.benchmark, self._options.training_version
        )
        if self._options.config not in (None, chosen.config):  # It says itself what it needs.
            config_file, hosts = self._options.config, None if chosen.batch_script else chosen.hosts
            chosen = dataclasses.replace(chosen, config=config_file, devices=None, hosts=hosts)
        self._submission = chosen
        is_rootless = any(machine.cloud in ROOTLESS for machine in config.machines)
        self._without_root = chosen.without_root if is_rootless else {}
        self.round_name = chosen.round

    def check(self) -> None:
        submission, software = self._submission, self.config.software
        user_python.refuse_for(self.config, str(submission))
        if software.scale not in (None, "full"):
            raise errors.Config.InvalidValue(f"{submission} runs only at --scale=full.")
        if software.container_image and not submission.has_image:
            raise errors.Config.InvalidValue(f"--container_image: {submission} uses no container.")
        fit.check_order(submission, self.config)
        given = self._options.settings()
        if missing := [k for k, v in {**submission.environment, **given}.items() if v is None]:
            flags = " ".join(f"--mlperf_env={name}=..." for name in missing)
            raise errors.Config.MissingOption(f"{submission} needs {flags}")
        if submission.uses("data") and not self.datasets():
            data.check(submission, self.config)
        elif self._options.data_dir and not submission.uses("data"):
            raise errors.Config.InvalidValue(f"--mlperf_data_dir: {submission} takes no data.")

    def other_data(self) -> list[tuple[Source, list[File]]]:
        return data.survey(self._submission, self.config)

    def datasets(self) -> list[str]:
        name = self._submission.dataset
        return [name] if name and not self._options.data_dir else []

    def minutes(self) -> tuple[float, float]:
        return _SET_UP_MINUTES, self._submission.minutes

    def prepare(self, spec: BenchmarkSpec[Any]) -> None:
        submission, vms = self._submission, trainers(spec)
        spec.run_labels |= {
            "scale": "full",
            "version": f"v{submission.round}",
            "submission_repository": submission.repository,
            "submission_commit": submission.commit,
            "submission_folder": submission.folder,
        }
        if submission.config:
            spec.run_labels["submission_config"] = submission.config
        spec.run_labels.setdefault("comparable", True)
        if reason := self._why_not_comparable():
            not_comparable(spec, reason)
        fit.check_hosts(submission, len(vms))
        # What is quick to find wrong comes before the data and the image.
        spec.hosts = in_parallel(lambda rank: self._survey(vms, rank), range(len(vms)))
        workspaces = self._workspaces(spec)
        in_parallel(lambda n: self._set_up(workspaces[n], spec.hosts[n]), range(len(workspaces)))
        folders = self._stage(spec, vms)
        for host, folder in zip(spec.hosts, folders, strict=True):
            host["data"] = folder
        if submission.batch_script and submission.uses("data"):
            check_paths(submission, "its data", folders)
        if submission.has_image:
            images = in_parallel(lambda workspace: workspace.provide_image(), workspaces)
            for host, image in zip(spec.hosts, images, strict=False):
                host["image"] = image
        if submission.accelerator == "gpu":
            spec.run_labels["total_gpus"] = sum(host["devices"] for host in spec.hosts)
        reason = spec.run_labels.get("not_comparable_reason")
        _log.info("Scale: full (%s).", f"not comparable: {reason}" if reason else submission)

    def _survey(self, vms: Sequence[Vm], rank: int) -> dict[str, Any]:
        """Returns what the placeholders stand for on this host, as far as that is known."""
        devices = fit.count_devices(self._submission, vms[rank])
        gpus = list(map(str, range(devices)))
        if not (self._submission.has_image or self._submission.batch_script):
            gpus = nvidia_driver.visible_names(vms[rank]) or gpus  # Nothing numbers them anew.
        return {
            **dict.fromkeys(("image", "data", "logs", "seed"), ""),
            "hosts": len(vms),
            "rank": rank,
            "coordinator": vms[0].internal_ip,
            "devices": devices,
            "gpus": ",".join(gpus),
        }

    def _set_up(self, workspace: Workspace, host: Mapping[str, object]) -> None:
        submission = self._submission
        workspace.fetch()
        for name, template in submission.expect.items():
            wanted = description.fill(template, host)
            if (found := workspace.read_setting(name, self._settings(host))) != wanted:
                raise errors.Config.InvalidValue(
                    f"{submission} has {name}={found}, and these machines need {wanted}. "
                    "Choose another config with --mlperf_config."
                )
        if isinstance(workspace, BatchWorkspace):
            workspace.provide_cluster()

    def _stage(self, spec: BenchmarkSpec[Any], vms: Sequence[Vm]) -> list[str]:
        for name in self.datasets():
            staged = staging.stage(vms, self.config, name)
            spec.run_labels |= staged.labels(name)
            if reason := staged.why_not_comparable(name):
                not_comparable(spec, reason)
            return staged.folders
        if not self._submission.uses("data"):
            return [""] * len(vms)
        # A cluster's nodes may share the folder, which the first then fills for all.
        groups = (vms[:1], vms[1:]) if vms[0].seat else (vms,)
        stage = functools.partial(data.stage, self._submission, self.config)
        return [folder for group in groups for folder in in_parallel(stage, group)]

    def _why_not_comparable(self) -> str | None:
        if not self._submission.published:
            return "the submission is not marked as published"
        if self.config.software.cpu_stand_in:
            return "CPUs stand in for the accelerators"
        asked_for = {name for name, value in self._submission.environment.items() if value is None}
        changed = sorted({*self._options.settings(), *self._without_root} - asked_for)
        return f"changed settings: {', '.join(changed)}" if changed else None

    def _settings(self, values: Mapping[str, object]) -> dict[str, str]:
        templates = {**self._submission.environment, **self._without_root}.items()
        filled = {k: description.fill(v, values) for k, v in templates if v is not None}
        return filled | self._options.settings()

    def _workspaces(self, spec: BenchmarkSpec[Any]) -> list[Workspace]:
        """One for each host that starts the command. A batch script starts on the first alone."""
        if self._submission.batch_script:
            return [BatchWorkspace(trainers(spec), self._submission, spec.uuid, self.config)]
        return [Workspace(vm, self._submission, spec.uuid) for vm in trainers(spec)]

    def train(self, spec: BenchmarkSpec[Any], seed: int, log_path: Path, *, rejoins: bool) -> None:
        """A job is known by its name, so rejoining it is the same call as starting it."""
        number, workspaces = spec.run_number, self._workspaces(spec)
        vms = [workspace.vm for workspace in workspaces]
        folders = [log_path.with_name(f"launch_{number}") / f"host{n}" for n in range(len(vms))]

        def launch(rank: int, _: Vm) -> None:
            workspace, host = workspaces[rank], spec.hosts[rank]
            settings = self._settings(host | {"seed": seed, "logs": workspace.logs_folder(number)})
            folders[rank].mkdir(parents=True, exist_ok=True)
            output = folders[rank] / "stdout"
            workspace.launch(number, settings, host["image"], host["data"], output)

        def collect(rank: int) -> list[Path]:
            if not self._submission.logs:
                return [folders[rank] / "stdout"]
            return workspaces[rank].pull_logs(number, folders[rank] / "logs")

        def keep_log() -> bool:
            found = [path for paths in in_parallel(collect, range(len(vms))) for path in paths]
            if found:  # Which host writes the events is the framework's choice.
                # Moved, or `pkb score` on the run's folder would count the run twice.
                shutil.move(next(filter(_has_a_run, found), found[0]), log_path)
            return bool(found)

        try:
            run_together(vms, launch)
        except errors.VirtualMachine.ConnectionLostError:
            raise
        except errors.VirtualMachine.RemoteCommandError:
            with contextlib.suppress(errors.Error, OSError):
                keep_log()
            raise
        if not keep_log():
            raise errors.Benchmarks.RunError(
                f"{self._submission} wrote no {self._submission.logs}. See {folders[0] / 'stdout'}"
            )

    def samples(self, spec: BenchmarkSpec[Any], report: Report) -> Iterator[Sample]:
        if not self._submission.uses("seed"):
            logged = report.run.value("seed")
            spec.run_labels["seed"] = "unknown" if logged is None else logged
        if report.run.is_open:
            not_comparable(spec, "the open division")
        return iter(())

    def cleanup(self, spec: BenchmarkSpec[Any]) -> None:
        in_parallel(lambda workspace: workspace.remove(), self._workspaces(spec))


def _has_a_run(path: Path) -> bool:
    try:
        return any(event.key == "run_start" for event in log.events(path, {"run_start"}))
    except text.Unreadable:
        return False
