"""A run's accelerators around each call of Run: checked, set, and watched while it lasts."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.accelerators import gpus, tuning
from accelbench.accelerators.sampler import Recording, Sampler
from accelbench.accelerators.telemetry import Reading, Summary
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.packages import devices, nvidia_driver
from accelbench.parallel import in_parallel
from accelbench.remote.outages import Outages
from accelbench.remote.vm import Vm
from accelbench.runner.gpu_checks import GpuChecks
from accelbench.runner.network_checks import NetworkChecks
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_HAS_DRIVER = {
    "gpu": "type -P nvidia-smi",
    "tpu": "compgen -G '/dev/accel*' || compgen -G '/dev/vfio/[0-9]*'",
}
_MARKS = {
    "throttled_time": "throttled",
    "gpu_utilization": "unevenly_loaded",
    "tpu_utilization": "unevenly_loaded",
}
"""A label is given only with the metric that tells whether it is true."""


class Telemetry(NamedTuple):
    samples: list[Sample]
    labels: dict[str, Any]
    """For every sample of the call."""


class Watch:
    def __init__(self, spec: BenchmarkSpec[Any], *, is_shipped: bool) -> None:
        self._spec = spec
        self._flags = spec.config.gpus
        self._checks = GpuChecks(spec, is_shipped=is_shipped)
        self._network = NetworkChecks(spec)
        self._outages = Outages(spec.vms)
        self._samplers: dict[Vm, Sampler] = {}
        self._kinds: dict[Vm, str] = {}

    def begin(self, save: Callable[[], None], *, rejoins: bool) -> None:
        spec = self._spec
        spec.timed = None
        if spec.accelerators_used is not None and not spec.accelerators_used:
            if self._flags.changes_settings:
                _log.warning("%s measures no GPU, so the GPU settings have no effect.", spec.name)
            return
        local = [vm for vm in spec.vms if vm.abilities.is_controller]
        vms = [vm for vm in spec.vms if vm not in local[1:]]  # Their GPUs would count again.
        kinds = zip(vms, in_parallel(accelerator_kind, vms), strict=True)
        self._kinds = {vm: kind for vm, kind in kinds if kind}
        with_gpus = [vm for vm, kind in self._kinds.items() if kind == "gpu"]
        if self._flags.changes_settings and not with_gpus:
            raise errors.Config.InvalidValue("GPU settings were given, and there is no GPU to set.")
        if not rejoins:
            in_parallel(lambda vm: self._make_ready(vm, save), with_gpus)
            if with_gpus:
                save()  # Their labels, for a controller that resumes.
        self._network.before(with_gpus, rejoins=rejoins)
        if self._flags.telemetry_seconds:
            in_parallel(self._start_sampler, self._kinds)

    def _make_ready(self, vm: Vm, save: Callable[[], None]) -> None:
        used = self._spec.accelerators_used
        nvidia_driver.prevent_upgrades(vm)  # The benchmark need not have asked for a driver.
        self._checks.before(vm)
        if self._flags.changes_settings:
            tuning.apply(vm, self._flags, used, save)
        gpus.record(vm, used, self._flags.clock_speeds)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Around the call itself, which fails if a GPU falls sick or NCCL falls back to TCP."""
        with_gpus = [vm for vm, kind in self._kinds.items() if kind == "gpu"]
        with self._checks.during(with_gpus, self._samplers), self._network.during():
            yield

    def _start_sampler(self, vm: Vm) -> None:
        sampler = Sampler(vm, self._kinds[vm], self._spec.run_number)
        try:
            sampler.start(self._flags.telemetry_seconds, self._spec.accelerators_used)
            self._samplers[vm] = sampler
        except errors.Error as error:
            _log.warning("There will be no telemetry from %s: %s", vm.name, error)

    def end(self, *, reconnects: bool) -> Telemetry:
        """Never raises: the run's own result matters more."""
        vms = [vm for vm in self._samplers if reconnects or vm.transport.is_connected]
        try:
            recordings = dict(zip(vms, in_parallel(self._finish, vms), strict=True))
            self._network.keep_logs(reconnects=reconnects)
            return self._sum_up(recordings)
        except Exception as error:
            _log.warning("The telemetry could not be read: %r", error)
            _log.debug("It was raised here:", exc_info=True)
            return Telemetry([], self._verdict([]))

    def _sum_up(self, recordings: Mapping[Vm, Recording]) -> Telemetry:
        samples: list[Sample] = []
        marks: dict[str, str] = {}
        lowered: dict[str, str] = {}
        if not self._flags.power_limit:  # A limit that the run asked for is what it measures.
            for vm in recordings:
                lowered |= self._samplers[vm].lowered_limits
        period = self._flags.telemetry_seconds
        for kind in sorted({self._kinds[vm] for vm in recordings}):
            readings: dict[str, list[Reading]] = {}
            for vm in (vm for vm in self._kinds if self._kinds[vm] == kind):
                # A machine without readings stands as a device without any, and so bars a sum.
                readings |= (vm in recordings and recordings[vm].devices) or {vm.name: []}
            summary = Summary(kind, readings, period, self._spec.timed, lowered)
            samples += summary.samples()
            marks |= summary.warnings()
        for warning in marks.values():
            _log.warning("%s.", warning)
        labels: dict[str, Any] = {
            mark: mark in marks for sample in samples if (mark := _MARKS.get(sample.metric))
        }
        labels |= self._verdict(list(marks.values()))
        shares = [each.core_share for each in recordings.values() if each.core_share is not None]
        if samples and shares:
            samples.append(Sample("telemetry_cpu", 100 * max(shares), "%"))
        return Telemetry(samples, labels)

    def _verdict(self, more_warnings: list[str]) -> dict[str, Any]:
        faults = list(filter(None, [self._checks.fault, self._network.fault]))
        warnings = [*faults, *self._checks.warnings, *self._network.warnings, *more_warnings]
        warnings += filter(None, [self._outages.warning(self._spec.vms)])
        labels: dict[str, Any] = {"warning": "; ".join(warnings)} if warnings else {}
        return labels | self._network.labels() | ({"valid": False} if faults else {})

    def _finish(self, vm: Vm) -> Recording:
        try:
            recording = self._samplers[vm].finish()
        except (errors.Error, OSError) as error:
            recording = Recording({}, None, str(error))
        if recording.complaint:
            _log.warning("Telemetry from %s is incomplete: %s", vm.name, recording.complaint)
        return recording


def accelerator_kind(vm: Vm) -> str | None:
    """gpu or tpu, if it has any that a driver can be asked about."""
    kind = None if vm.software.cpu_stand_in else devices.kind_of(vm)
    return kind if kind in _HAS_DRIVER and vm.TryRemoteCommand(_HAS_DRIVER[kind]) else None
