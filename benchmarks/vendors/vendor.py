"""Trains with a submission's code, and holds its log to the rules of its round."""

import contextlib
import dataclasses
import functools
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors, launch, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.comparability import not_comparable, set_scale
from accelbench.benchmarks.training.implementation import Implementation, trainers
from accelbench.benchmarks.training.report import Report
from accelbench.benchmarks.vendors import data, description, fit
from accelbench.benchmarks.vendors.batch import BatchWorkspace, check_paths
from accelbench.benchmarks.vendors.options import Options
from accelbench.benchmarks.vendors.workspace import Workspace
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.mlperf import log, text
from accelbench.packages import nvidia_driver, page_cache
from accelbench.parallel import in_parallel
from accelbench.remote.ranks import Host
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

_SET_UP_MINUTES = 60  # An image of some 20 GB, and the data.


class Vendor(Implementation):
    def __init__(self, config: RunSpec) -> None:
        super().__init__(config)
        self._options: Options = config.options
        chosen = description.choose(
            self._options.implementation, config.options.benchmark, self._options.training_version
        )
        if self._options.config and not fit.is_for_same_gpu(chosen, self._options.config):
            chosen = dataclasses.replace(chosen, made_for=())
        if self._options.config not in (None, chosen.config):  # It says itself what it needs.
            config_file, hosts = self._options.config, None if chosen.batch_script else chosen.hosts
            chosen = dataclasses.replace(chosen, config=config_file, devices=None, hosts=hosts)
        if config.software.container_image and chosen.has_image:
            image = config.software.container_image
            chosen = dataclasses.replace(chosen, image=image, dockerfile=None)
        self._submission = chosen
        self._without_root = chosen.without_root if config.rootless_cloud else {}
        self.round_name = chosen.round

    def check(self) -> None:
        submission, software = self._submission, self.config.software
        runtimes.refuse_user_python(self.config, str(submission))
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
        fit.check_image(submission, self.config)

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
            "version": f"v{submission.round}",
            "submission_repository": submission.repository,
            "submission_commit": submission.commit,
            "submission_folder": submission.folder,
        }
        if submission.config:
            spec.run_labels["submission_config"] = submission.config
        set_scale(spec, "full", self._why_not_comparable())
        fit.check_hosts(submission, len(vms))
        # What is quick to find wrong comes first, so a mistyped image costs no copy of the data.
        spec.hosts = in_parallel(lambda rank: self._survey(vms, rank), range(len(vms)))
        workspaces = self._workspaces(spec)
        in_parallel(lambda n: self._set_up(workspaces[n], spec.hosts[n]), range(len(workspaces)))
        if submission.has_image:
            images = in_parallel(lambda workspace: workspace.provide_image(), workspaces)
            for host, image in zip(spec.hosts, images, strict=False):
                host["image"] = image
        folders = self._stage(spec, vms)
        for host, folder in zip(spec.hosts, folders, strict=True):
            host["data"] = folder
        if submission.batch_script and submission.uses("data"):
            check_paths(submission, "its data", folders)
        if submission.accelerator == "gpu":
            spec.run_labels["total_gpus"] = sum(host["devices"] for host in spec.hosts)

    def _survey(self, vms: Sequence[Vm], rank: int) -> dict[str, Any]:
        """Returns what the placeholders stand for on this host, as far as that is known."""
        devices = fit.count_devices(self._submission, vms[rank])
        data.check_on(self._submission, self.config, vms[rank])
        gpus = list(map(str, range(devices)))
        if not (self._submission.has_image or self._submission.batch_script):
            gpus = nvidia_driver.visible_names(vms[rank]) or gpus  # Nothing numbers them anew.
        cpus = vms[rank].CheckLsCpu()
        return {
            **dict.fromkeys(("image", "data", "logs", "seed"), ""),
            "hosts": len(vms),
            "rank": rank,
            "coordinator": vms[0].internal_ip,
            "devices": devices,
            "gpus": ",".join(gpus),
            "sockets": cpus.socket_count,
            "cores_per_socket": cpus.cores_per_socket,
            "threads_per_core": cpus.threads_per_core,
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
        groups = (vms[:1], vms[1:]) if vms[0].abilities.shares_folders else (vms,)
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
        return [Workspace(vm, self._submission, spec.uuid, self.config) for vm in trainers(spec)]

    def train(self, spec: BenchmarkSpec[Any], seed: int, log_path: Path, *, rejoins: bool) -> None:
        """A job is known by its name, so rejoining it is the same call as starting it."""
        number, workspaces = spec.run_number, self._workspaces(spec)
        vms = [workspace.vm for workspace in workspaces]
        folders = [log_path.with_name(f"launch_{number}") / f"host{n}" for n in range(len(vms))]
        name = f"train-{number}"
        is_running = rejoins or name in vms[0].transport.unclaimed_jobs()
        if self._submission.clear_caches and not is_running:
            workspaces[0].note_caches(all(in_parallel(page_cache.clear, trainers(spec))))

        def program(host: Host) -> Program:
            folders[host.index].mkdir(parents=True, exist_ok=True)
            workspace, values = workspaces[host.index], spec.hosts[host.index]
            values = values | {"seed": seed, "logs": workspace.logs_folder(number)}
            return workspace.program(number, self._settings(values), values["data"])

        def collect(rank: int) -> list[Path]:
            if not self._submission.logs:
                return [folders[rank] / "stdout"]
            return workspaces[rank].pull_logs(number, folders[rank] / "logs")

        def keep_log() -> bool:
            found = [path for paths in in_parallel(collect, range(len(vms))) for path in paths]
            if found:  # Which host writes the events is the framework's choice.
                # Moved, or `pkb score` on the run's folder would count the run twice.
                shutil.move(next(filter(_has_a_run, found), found[0]), log_path)
                if self._submission.clear_caches:
                    log_path.write_bytes(workspaces[0].cache_event() + log_path.read_bytes())
            return bool(found)

        try:
            launch.every_host(
                [workspace.command_runtime for workspace in workspaces],
                program,
                name=name,
                stdout_path=lambda host: folders[host.index] / "stdout",
                shown_as=shlex.join(self._submission.command),
            )
        except errors.CommandError:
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
        if self._submission.clear_caches and report.run.value("cache_clear") is not True:
            not_comparable(spec, "the page cache could not be cleared first")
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
