"""Which engine a run uses, in which build and on how many devices, and what rules that out."""

import math
import shlex
from dataclasses import dataclass, replace

from accelbench import errors, runtimes
from accelbench.benchmarks.serving import fit, models
from accelbench.benchmarks.serving.engine_options import EngineOptions
from accelbench.benchmarks.serving.engines import DEFAULTS, ENGINES, Build, Engine
from accelbench.benchmarks.serving.model import Model
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.specs import RunSpec

OWN_BUILD = "--container_image, --workload_python or --llm_serving_engine_binary"
_IN_WORDS = {"cpu": "a CPU", "gpu": "GPUs", "tpu": "TPUs"}
_LEAST_CAPABILITY_FOR_FP8 = 8.9
_TPUS_WITHOUT_ENGINE = ("TPU v2", "TPU v3")
_UNQUANTIZED = ("float32", "float16", "bfloat16")
_SHARE_FOR_SLOTS = 0.85
"""Of the memory, with the weights. The rest is for activations, and on a CPU for the system."""


@dataclass(frozen=True)
class Deployment:
    config: RunSpec
    kind: str
    """Of the hardware: cpu, gpu or tpu."""

    @property
    def options(self) -> EngineOptions:
        options: EngineOptions = self.config.options
        return options

    @property
    def engine(self) -> Engine:
        return ENGINES[self.options.engine] if self.options.engine else DEFAULTS[self.kind]

    @property
    def build(self) -> Build | None:
        """None if the user supplies the engine."""
        if self._is_supplied:
            return None
        if self.kind == "cpu" and not self.config.rents_machines:
            return self.engine.on_own_cpu
        return self.engine.builds.get(self.kind)

    @property
    def image(self) -> str | None:
        """The pinned one, if it is used."""
        return self.build.image if self.build else None

    @property
    def more_arguments(self) -> list[str]:
        return shlex.split(self.options.engine_args or "")

    @property
    def _is_supplied(self) -> bool:
        software = self.config.software
        return any((software.container_image, software.workload_python, self.options.engine_binary))

    def check(self) -> None:
        """Refuses the flags that do not go with the engine, or with this kind of hardware."""
        engine, options, hardware = self.engine, self.options, _IN_WORDS[self.kind]
        if not (self.build or (self._is_supplied and self.kind in engine.builds)):
            others = [each.name for each in ENGINES.values() if each.builds.get(self.kind)]
            own = f", or your own build with {OWN_BUILD}" if self.kind in engine.builds else ""
            raise errors.Config.InvalidValue(
                f"--llm_serving_engine: we have no {engine.name} for {hardware}. Choose other "
                f"machines, or give {' or '.join(others)}{own}."
            )
        for word in self.more_arguments:
            if reason := engine.why_reserved(word):
                raise errors.Config.InvalidValue(
                    f"--llm_serving_engine_args: {word.partition('=')[0]} is not allowed. {reason}"
                )
        if options.quantization and not (
            self.kind == "gpu" and options.quantization in engine.quantizations
        ):
            raise errors.Config.InvalidValue(
                f"--llm_serving_quantization: {engine.name} on {hardware} cannot quantize a model "
                "as it loads it. Name one that is quantized already with --llm_serving_model."
            )
        if (options.tensor_parallelism or 1) > 1 and (engine.splits_by_layer or self.kind == "cpu"):
            raise errors.Config.InvalidValue(
                f"--llm_serving_tensor_parallelism: {engine.name} on {hardware} has none. "
                "Leave the flag out."
            )
        if self.image:
            self._check_image(self.image)

    def _check_image(self, image: str) -> None:
        try:
            runtimes.check(self.config, image=image)
        except errors.Config.InvalidValue as error:
            raise errors.Config.InvalidValue(
                f"{error} Where {self.engine.name} is installed, give --workload_python or "
                "--llm_serving_engine_binary instead. --cpu_stand_in serves on the CPU."
            ) from None

    def check_chip(
        self,
        name: str,
        architecture: str | None,
        capability: float | None = None,
        driver: int | None = None,
    ) -> None:
        """What is not known passes."""
        if self.options.quantization and capability and capability < _LEAST_CAPABILITY_FOR_FP8:
            raise errors.Config.InvalidValue(
                f"--llm_serving_quantization: the {name} does not compute in FP8. That takes an "
                "L4, an H100 or a later GPU."
            )
        if not (build := self.build):
            return
        if architecture and architecture not in build.architectures:
            lack = f"is not built for {architecture}"
        elif name in _TPUS_WITHOUT_ENGINE:
            lack = f"does not run on {name}"
        elif capability and capability < build.least_capability:
            least = build.least_capability
            lack = f"needs compute capability {least:.1f}, and the {name} has {capability}"
        elif driver and driver < build.least_driver:
            lack = f"needs NVIDIA's driver {build.least_driver}, and the machine has {driver}"
        else:
            return
        raise errors.Config.InvalidValue(
            f"Our {self.engine.name} {build.version} {lack}. Choose other machines or another "
            f"--llm_serving_engine, or give your own build with {OWN_BUILD}."
        )

    def check_model(self, model: Model) -> None:
        models.require_format(model, as_gguf=self.engine.reads_gguf)
        if self.options.quantization and model.quantization not in _UNQUANTIZED:
            raise errors.Config.InvalidValue(
                f"--llm_serving_quantization: {model.name} is in {model.quantization} already. "
                "Leave the flag out."
            )

    def check_count(self, hardware: fit.Hardware) -> None:
        if (asked := self.options.tensor_parallelism or 1) > hardware.devices:
            raise errors.Config.InvalidValue(
                f"--llm_serving_tensor_parallelism={asked} needs as many devices, and the machine "
                f"has {hardware.devices}."
            )

    def bounded(self, workload: Workload, model: Model) -> Workload:
        """The length of the user's own prompts is only a bound, far above what they hold."""
        excess = workload.context - (model.shape.context or workload.context)
        if not self.config.options.prompts or excess <= 0:
            return workload
        shorter = max(1, workload.lengths.input_tokens - excess)
        return replace(workload, lengths=workload.lengths._replace(input_tokens=shorter))

    def devices(self, model: Model, workload: Workload, hardware: fit.Hardware) -> int:
        """How many serve the model. Raises if it does not fit on them."""
        self.check_count(hardware)
        if count := self.options.tensor_parallelism or 0:
            fit.require_parallelism(model, count)
        elif self.engine.splits_by_layer:
            count = hardware.devices
        else:
            count = fit.tensor_parallelism(model, hardware.devices)
        if self.options.quantization:
            model = replace(model, weight_bytes=model.weight_bytes // 2, quantization="fp8")
        fit.require(model, workload, hardware, count)
        return count

    def streams(self, model: Model, workload: Workload, memory_bytes: int) -> int:
        """How many requests it works on at once. The others wait, and that is timed."""
        if not (most := self.engine.most_slots):
            return workload.streams
        if memory_bytes:
            each = 2 * model.shape.cache_values * 256 * math.ceil(workload.context / 256)
            room = _SHARE_FOR_SLOTS * memory_bytes - model.weight_bytes
            most = min(most, max(1, int(room // each)))
        return min(most, workload.streams)
