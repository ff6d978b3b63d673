"""The folder of one training run's checkpoints: proof that it will work, and what became of it."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from accelbench import errors, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import comparability
from accelbench.benchmarks.training.checkpoints import DEFAULT_MINUTES, Options, is_bucket
from accelbench.benchmarks.training.report import ATTEMPT_START
from accelbench.mlperf import log
from accelbench.parallel import in_parallel

_log = logging.getLogger(__name__)

_NO_DEVICES = {"JAX_PLATFORMS": "cpu"}
"""Orbax starts JAX, which on a TPU slice would wait for the other hosts."""
_PROBE_SECONDS = 300
_STEP_LABEL = "resumed_from_step"


def prove(spec: BenchmarkSpec[Any], used: Sequence[runtimes.Runtime]) -> None:
    """That every machine can use the places that were given, before any data is staged."""
    options: Options = spec.options
    if options.from_checkpoint:
        _prove_readable(options.from_checkpoint, used)
    if options.checkpoint_dir:
        _prove_shared(options.checkpoint_dir, f"accelbench-{spec.uuid}-trial", used)


def _prove_readable(place: str, used: Sequence[runtimes.Runtime]) -> None:
    def probe(runtime: runtimes.Runtime) -> None:
        if not (is_bucket(place) or runtime.vm.TryRemoteCommand(["test", "-d", place])):
            raise _refusal("from_checkpoint", f"{runtime.vm.name} has no folder {place}.")
        program = runtime.python(*_probe(place), env=_NO_DEVICES, reads=_folders(place))
        try:
            runtime.vm.RobustRemoteCommand(
                runtime.command(program), _PROBE_SECONDS, shown_as="a look for the checkpoint"
            )
        except errors.VirtualMachine.RemoteCommandError as error:
            raise _refusal("from_checkpoint", str(error)) from None

    in_parallel(probe, used)


def _prove_shared(place: str, name: str, used: Sequence[runtimes.Runtime]) -> None:
    trial = f"{place.rstrip('/')}/{name}"

    def probe(host: int) -> str:
        runtime = used[host]
        program = runtime.python(*_probe(trial), str(host), env=_NO_DEVICES, writes=_folders(place))
        try:
            for folder in _folders(place):
                runtime.vm.RemoteCommand(["mkdir", "-p", folder])
            return runtime.vm.RobustRemoteCommand(
                runtime.command(program), _PROBE_SECONDS, shown_as="a trial of writing there"
            )[0]
        except errors.VirtualMachine.RemoteCommandError as error:
            advice = "\nThe machines' account needs roles/storage.objectUser on the bucket."
            raise _refusal(
                "checkpoint_dir", f"{error}{advice if is_bucket(place) else ''}"
            ) from None

    in_parallel(probe, range(1, len(used)))
    seen = json.loads(probe(0).splitlines()[-1])
    if apart := [each.vm for host, each in enumerate(used) if host not in seen]:
        in_parallel(lambda vm: vm.TryRemoteCommand(["rm", "-rf", trial]), apart)
        raise _refusal(
            "checkpoint_dir",
            f"{', '.join(vm.name for vm in apart)} and {used[0].vm.name} do not see the same "
            f"{place}. Give gs://BUCKET/PATH, or a folder on a shared file system.",
        )


def _probe(folder: str) -> list[str]:
    return [*runtimes.module("training.checkpoint_probe"), folder]


def _refusal(flag: str, problem: str) -> errors.Error:
    return errors.Setup.InvalidConfigurationError(f"--{flag}: {problem}")


def _folders(place: str | None) -> list[str]:
    """What a container must be given for it."""
    return [place] if place and not is_bucket(place) else []


class OfRun:
    """Its name is new for each run, and only a repeat of a run that did not end gets it again."""

    def __init__(self, spec: BenchmarkSpec[Any], seed: int | None) -> None:
        options: Options = spec.options
        self._spec, self._keeps = spec, options.keeps_checkpoint
        self._key = f"checkpoints_{seed}"
        """In `spec.progress`: the folder's name, for as long as its training has not ended. A set
        goes on to the next seed after a run has diverged, whatever that left."""
        self._is_repeat = self._key in spec.progress
        self._name = spec.progress.get(self._key, f"accelbench-{spec.uuid}-{spec.run_number}")
        place = options.checkpoint_dir
        self._folder = place and f"{place.rstrip('/')}/{self._name}"
        self._attempt: log.Event | None = None
        self._is_removed = self._is_kept = False
        self.reads, self.writes = _folders(options.from_checkpoint), _folders(place)
        self.settings: dict[str, Any] = {"from_checkpoint": options.from_checkpoint}
        """Fields of the workload's `Request`."""
        if self._folder:
            self.settings |= {
                "checkpoints": self._folder,
                "checkpoint_seconds": 60 * (options.checkpoint_minutes or DEFAULT_MINUTES),
                "keeps_checkpoint": self._keeps,
            }

    def read(self, line: str) -> None:
        if not (event := log.parse_line(line)):
            return
        if event.key == ATTEMPT_START:
            self._attempt = event
            self._spec.has_unpriced_work |= event.metadata["is_given"]
        elif event.key == "checkpoints_removed":
            self._is_removed = True
        elif event.key == "checkpoint_kept":
            self._is_kept = True
        elif event.key == "train_samples" and self._attempt:  # It follows the last of them.
            self._label_as_resumed(self._attempt.metadata["step"])
        elif event.key == "run_start" and self._is_repeat:
            _log.warning("%s holds no checkpoint, so training starts again.", self._folder)

    def _label_as_resumed(self, step: int) -> None:
        spec = self._spec
        _log.info("Going on from the checkpoint of step %d.", step)
        spec.reason_unless_resumed = other = comparability.why_not(spec)
        reason = "; ".join(filter(None, ["it was resumed from a checkpoint", other]))
        spec.run_labels |= comparability.verdict(reason) | {_STEP_LABEL: step}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Around the workload."""
        spec = self._spec
        if spec.run_labels.pop(_STEP_LABEL, None) is not None:  # That was the run before.
            del spec.run_labels["not_comparable_reason"]
            spec.run_labels |= comparability.verdict(spec.reason_unless_resumed)
        if not self._folder:
            yield
            return
        spec.progress[self._key] = self._name
        _log.info("Checkpoints go to %s", self._folder)
        try:
            yield
        except BaseException:
            if self._is_removed:
                del spec.progress[self._key]
            else:
                _log.warning(
                    "Checkpoints may remain in %s. Unless a retry goes on from them, give that "
                    "folder to --from_checkpoint, or delete it.",
                    self._folder,
                )
            raise
        del spec.progress[self._key]
        if self._is_kept:
            _log.info("The last checkpoint is kept in %s until you delete it.", self._folder)
        elif not self._is_removed:
            what = "The last checkpoint could not be written to" if self._keeps else "Cannot remove"
            _log.warning("%s %s. Delete what is there.", what, self._folder)
