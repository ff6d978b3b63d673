"""The health of a run's GPUs before a call of Run, while it lasts, and after it."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelbench import errors
from accelbench.accelerators import health
from accelbench.accelerators.sampler import Sampler
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 30.0
_READINGS_BETWEEN_LOOKS = 3
_WAY_ROUND = "--gpu_health_check=warn runs in spite of it."


class GpuChecks:
    """`is_shipped` benchmarks start nothing on a GPU before Run. A user's own may."""

    def __init__(self, spec: BenchmarkSpec[Any], *, is_shipped: bool) -> None:
        self._spec = spec
        self._is_shipped = is_shipped
        self._strictness = spec.config.gpus.health_check
        self._before: dict[Vm, health.Report] = {}
        self.warnings: list[str] = []
        self.fault: str | None = None
        """What spoiled the call."""

    def _expected(self, vm: Vm) -> int | None:
        return vm.accelerators.count if vm.accelerators else self._spec.config.placement.gpu_count

    def before(self, vm: Vm) -> None:
        if self._strictness == "off":
            return
        is_strict, expected = self._strictness != "warn", self._expected(vm)
        report = self._before[vm] = health.examine(vm, self._spec.accelerators_used)
        faults, set_up = [*report.faults, *filter(None, [report.failure])], []
        try:
            if report.listed or not faults:
                faults += health.missing(vm, report, expected)
                in_table, blemishes = health.table_problems(vm)
                faults += in_table
                for blemish in blemishes:
                    self._warn(f"On {vm.name}, {blemish}, so its record of errors is in doubt")
                faults += health.fabric_problems(vm, report, is_patient=is_strict and not faults)
                set_up = health.set_up_problems(vm, report, expected)
        except (errors.Setup.InvalidSetupError, errors.Benchmarks.KnownIntermittentError) as error:
            faults.append(str(error).rstrip("."))
        if not (faults or set_up):
            return
        message = f"{vm.name} is not fit to be measured: {'; '.join(faults + set_up)}"
        if is_strict and (faults or self._is_shipped or self._strictness == "fail"):
            # --retries may bring a better machine.
            raise errors.Benchmarks.KnownIntermittentError(f"{message}. {_WAY_ROUND}")
        self._warn(message)

    @contextlib.contextmanager
    def during(self, vms: Sequence[Vm], samplers: Mapping[Vm, Sampler]) -> Iterator[None]:
        """Raises for a GPU that falls sick, in place of whatever that made the call raise."""
        if self._strictness == "off" or not vms:
            yield
            return
        is_over, stopping, found = threading.Event(), threading.Lock(), list[str]()

        def look(vm: Vm) -> list[str]:
            with contextlib.suppress(errors.Error, errors.Stopped):  # The link may be down.
                if vm in samplers and not samplers[vm].looks_well():
                    return self._new_faults(vm, samplers[vm])
            return []

        def keep_looking() -> None:
            """The other GPUs would wait for the sick one until the deadline."""
            period = self._spec.config.gpus.telemetry_seconds * _READINGS_BETWEEN_LOOKS
            while not (found or is_over.wait(max(_LOOK_SECONDS, period))):
                faults = [fault for each in in_parallel(look, vms) for fault in each]
                with stopping, contextlib.suppress(errors.Error):
                    if faults and not is_over.is_set():
                        found.extend(faults)
                        in_parallel(lambda vm: vm.transport.stop_all(), self._spec.vms)

        def last_look(vm: Vm) -> list[str]:
            try:
                return self._new_faults(vm, samplers.get(vm))
            except errors.Error as error:
                _log.debug("The GPUs of %s could not be checked again: %s", vm.name, error)
                return []

        def conclude(reachable: Sequence[Vm]) -> None:
            faults = found or [each for some in in_parallel(last_look, reachable) for each in some]
            if faults and self._strictness == "warn":
                self._warn("; ".join(faults))
            elif faults:
                self.fault = "; ".join(faults)
                raise errors.Benchmarks.KnownIntermittentError(
                    f"{self.fault}. The measurement does not count. {_WAY_ROUND}"
                )

        if self._strictness != "warn":
            threading.Thread(target=keep_looking, daemon=True).start()
        try:
            try:
                yield
            finally:
                with stopping:
                    is_over.set()
        except errors.Stopped:  # The call's own threads raise it once their commands are barred.
            conclude([])
            raise
        except Exception:
            conclude([vm for vm in vms if vm.transport.is_connected])
            raise
        conclude(vms)

    def _new_faults(self, vm: Vm, sampler: Sampler | None) -> list[str]:
        before, now = self._before.get(vm), health.examine(vm, self._spec.accelerators_used)
        faults = now.faults
        if now.failure:  # As after an upgrade of the driver, which harms no program that runs.
            _log.debug("The GPUs of %s could not be checked again: %s", vm.name, now.failure)
        elif not faults:
            expected = self._expected(vm)
            faults = health.gone(before, now) if before else health.missing(vm, now, expected)
        faults = faults or (sampler.faults() if sampler else [])  # It may have been reset since.
        new = [fault for fault in faults if not (before and fault in before.faults)]
        return [f"On {vm.name} during the run, {'; '.join(new)}"] if new else []

    def _warn(self, message: str) -> None:
        _log.warning("%s.", message)
        self.warnings.append(message)
