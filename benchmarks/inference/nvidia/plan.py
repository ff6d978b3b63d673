"""What a run's flags ask of the harness."""

import math

from accelbench import errors
from accelbench.benchmarks.inference import advice
from accelbench.benchmarks.inference.nvidia import rounds
from accelbench.benchmarks.vendors.description import Submission
from accelbench.config.specs import RunSpec

RATE_ARGUMENTS = {"Server": "--server_target_qps", "Offline": "--offline_expected_qps"}


class Plan:
    def __init__(self, config: RunSpec) -> None:
        self.config = config
        self.options = options = config.options
        self.name: str = rounds.canonical(options.benchmark)
        self.round = rounds.choose(self.name, options.version)
        if self.name not in self.round.models:
            raise errors.Config.InvalidValue(
                f"--mlperf_benchmark: NVIDIA's harness {self.round.name} has no {self.name}. "
                f"It has: {', '.join(self.round.models)}. "
                + advice.way_out(self.name, advice.capability_ordered(config))
            )
        self.model = self.round.models[self.name]
        self.scenario: str = options.scenario or self.model.scenarios[0]
        self.scale: str = config.software.scale or "full"
        self.is_accuracy: bool = options.mode == "accuracy"

    def __str__(self) -> str:
        return f"{self.name} of NVIDIA's harness {self.round.name}"

    @property
    def benchmark(self) -> str:
        """MLPerf's name for it, which tells the accuracy target."""
        is_high = any("high_accuracy" in argument for argument in self.options.run_args or ())
        return f"{self.name}-99.9" if is_high else self.name

    @property
    def changed_settings(self) -> list[str]:
        batch_size = self.options.batch_size
        changed = [f"--gpu_batch_size={batch_size}"] if batch_size else []
        return [*changed, *(self.options.run_args or ())]

    def run_args(self, *more: str) -> str:
        test = (f"--benchmarks={self.name}", f"--scenarios={self.scenario}")
        return f"RUN_ARGS={' '.join((*test, *more, *self.changed_settings))}"

    def rate_argument(self, rate: float) -> str:
        """Rounded to the safe side: Server fails above its rate, and Offline below."""
        whole = math.ceil(rate) if self.scenario == "Offline" else max(math.floor(rate), 1)
        value = whole if self.round.has_whole_rates else f"{rate:.3f}"
        return f"{RATE_ARGUMENTS[self.scenario]}={value}"

    @property
    def submission(self) -> Submission:
        """As much of one as it takes to check and stage --mlperf_data_dir."""
        return Submission(
            benchmark=self.name,
            round=self.round.name.removeprefix("v"),
            repository=self.round.repository,
            commit="",
            folder=f"{rounds.FOLDER}/code/{self.name}/tensorrt",
            data_files=tuple(f"{folder}/*" for folder in self.model.by_hand),
            command=(),
            environment={},
            without_root={},
            expect={},
        )
