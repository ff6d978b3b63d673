"""The benchmarks that can be run: the shipped ones, imported when chosen, and the user's own."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from accelbench import errors
from accelbench.benchmark_spec import Finished
from accelbench.config import user_config
from accelbench.config.flag_schema import FlagGroup
from accelbench.config.specs import RunSpec
from accelbench.config.tree import Block, merge
from accelbench.findings import Finding
from accelbench.sample import Sample

FlagScope = Callable[[Mapping[str, Any]], AbstractContextManager[object]]
"""Makes a run's flags visible to a module that reads absl's global ones."""

_T = TypeVar("_T")
_SHIPPED = Path(__file__).parent.parent / "benchmarks"
PREPARE_FUNCTIONS = {
    "prepare_system": "PrepareSystem",
    "install_packages": "InstallPackages",
    "start_services": "StartServices",
    "prepare": "Prepare",
}
_IMPORT_HINT = (
    "Import errors, sample and benchmark_spec from accelbench, linux_packages' modules from "
    "accelbench.packages, and PKB's other helpers from accelbench.compat. docs/benchmarks.md "
    "lists those that exist."
)


@dataclass(frozen=True)
class Benchmark:
    module: ModuleType
    flag_scope: FlagScope
    absl_flags: FlagGroup | None = None
    """The flags that a user's module defined. None for a shipped benchmark."""

    @property
    def name(self) -> str:
        return str(self.module.BENCHMARK_NAME)

    @property
    def defaults(self) -> Mapping[str, Any]:
        return user_config.benchmark_defaults(self.module.BENCHMARK_CONFIG, self.name)

    @property
    def options_class(self) -> type | None:
        options = getattr(self.module, "Options", None)
        return options if hasattr(options, "__dataclass_fields__") else None

    @property
    def main_metrics(self) -> tuple[str, ...]:
        return tuple(getattr(self.module, "MAIN_METRICS", ()))

    def expected_minutes(self, run: RunSpec) -> float | None:
        return self._ask("ExpectedMinutes", run, float)

    def with_data(self, run: RunSpec) -> RunSpec:
        """The run, with the data sets that it will stage, and no disk that it has no use for."""
        names = self._ask("DataSets", run, list) or ()
        run = replace(run, datasets={name: run.data.location(name) for name in names})
        if self._ask("NeedsScratchDisk", run, bool) is False:
            groups = {name: group.without_default_disks() for name, group in run.vm_groups.items()}
            return replace(run, vm_groups=groups)
        return run

    def diagnose(self, run: RunSpec) -> list[Finding]:
        return self._ask("Diagnose", run, list) or []

    def caveats(self, run: RunSpec) -> list[str]:
        return self._ask("Caveats", run, list) or []

    def _ask(self, hook: str, run: RunSpec, kind: Callable[[Any], _T]) -> _T | None:
        """None if the module has no such function."""
        if not hasattr(self.module, hook):
            return None
        with self.flag_scope(run.flags), _blaming(self.module.__file__, hook):
            return kind(getattr(self.module, hook)(run))

    def compare(self, run: Finished, others: Sequence[Finished]) -> list[Sample]:
        with self.flag_scope(run.config.flags), _blaming(self.module.__file__, "Compare"):
            return list(self.module.Compare(run, others))

    def flag_groups(self) -> list[FlagGroup]:
        return [FlagGroup.of(self.options_class)] if self.options_class else []

    def configure(self, user_config: Block, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        if not hasattr(self.module, "GetConfig"):
            return merge(self.defaults, user_config)
        with self.flag_scope(flags), _blaming(self.module.__file__, "GetConfig"):
            config = self.module.GetConfig(user_config)
        if not isinstance(config, Mapping):
            raise errors.Config.InvalidValue(f"GetConfig of {self.name} must return a dict.")
        return config

    def check(self, run: RunSpec) -> None:
        with self.flag_scope(run.flags), _blaming(self.module.__file__, "CheckPrerequisites"):
            if hasattr(self.module, "CheckPrerequisites"):
                self.module.CheckPrerequisites(run)


class Catalog(Mapping[str, Benchmark]):
    def __init__(self, flag_scope: FlagScope) -> None:
        self._flag_scope = flag_scope
        self._users_own: dict[str, Benchmark] = {}
        self.shipped = sorted(path.stem for path in _SHIPPED.glob("[a-z]*.py"))

    @property
    def users_own(self) -> list[str]:
        return list(self._users_own)

    def add(self, module: ModuleType, absl_flags: FlagGroup) -> Benchmark:
        """A user's benchmark takes the place of a shipped one of the same name."""
        missing = [n for n in ("BENCHMARK_NAME", "BENCHMARK_CONFIG") if not _has(module, n, str)]
        if not any(_has(module, name, Callable) for name in PREPARE_FUNCTIONS.values()):
            missing.append("Prepare")
        missing += [name for name in ("Run", "Cleanup") if not _has(module, name, Callable)]
        if missing:
            raise errors.Config.MissingOption(
                f"{module.__file__} is not a benchmark: it lacks {', '.join(missing)}."
            )
        benchmark = Benchmark(module, self._flag_scope, absl_flags)
        if other := self._users_own.get(benchmark.name):
            raise errors.Config.InvalidValue(
                f"{other.module.__file__} and {module.__file__} both define '{benchmark.name}'."
            )
        self._users_own[benchmark.name] = benchmark
        return benchmark

    def __getitem__(self, name: str) -> Benchmark:
        if name in self._users_own or name not in self.shipped:
            return self._users_own[name]
        return Benchmark(importlib.import_module(f"accelbench.benchmarks.{name}"), self._flag_scope)

    def __contains__(self, name: object) -> bool:
        return name in self._users_own or name in self.shipped

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self.shipped, *self._users_own}))

    def __len__(self) -> int:
        return len({*self.shipped, *self._users_own})


def import_file(path: Path) -> ModuleType:
    """Imports a user's module, which may in turn import the files beside it."""
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names or "." in name:
        name = f"{name.replace('.', '_')}_"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec and spec.loader):
        raise errors.Config.InvalidValue(f"--benchmark_modules: {path} is not a Python file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    with _blaming(str(path), "import"):
        spec.loader.exec_module(module)
    return module


def describe_fault(error: BaseException, file: str | None) -> str | None:
    """`file:line: Kind: message`, if the exception passed through that file."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    return f"{file}:{lines[-1]}: {type(error).__name__}: {error}" if lines else None


def _has(module: ModuleType, name: str, kind: Any) -> bool:
    return isinstance(getattr(module, name, None), kind)


@contextmanager
def _blaming(file: str | None, step: str) -> Iterator[None]:
    """Turns a fault in a module into one line that says where it is."""
    try:
        yield
    except errors.Error:
        raise
    except (Exception, SystemExit) as error:
        message = describe_fault(error, file) or f"{file}: {error}"
        is_about_us = "perfkitbenchmarker" in str(error) or "'accelbench" in str(error)
        hint = f" {_IMPORT_HINT}" if is_about_us else ""
        raise errors.Config.InvalidValue(f"{message} (during {step}).{hint}") from error
