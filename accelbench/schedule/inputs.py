"""The user's files that a night reads, for a runner that is not this machine."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from accelbench import errors
from accelbench.benchmarks.from_yaml import definition
from accelbench.config import text_files, user_config
from accelbench.files import absolute, user_path
from accelbench.schedule.plan import Plan

_OF_THE_COMMAND = ("benchmark_config_file", "benchmark_modules", "data_search_paths", "price_file")
_OF_A_RUN = ("static_vm_file", "workload_wheels", "k8s_pod_patch")


def on_runner(typed: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The flags that name them, with paths as the runner sees them."""

    def moved(flag: str, text: str) -> str:
        names = text.split(",") if flag == "benchmark_modules" else [text]
        return ",".join(name and str(_within_folder(f"--{flag}", name)) for name in names)

    given = [flag for flag in (*_OF_THE_COMMAND, *_OF_A_RUN) if flag in typed]
    return {flag: [moved(flag, text) for text in typed[flag]] for flag in given}


def find(plan: Plan) -> list[Path]:
    """Each file, relative to this folder. The runner's accelbench has the shipped configs."""
    found: set[Path] = set()
    for wanted_by, name in _named(plan):
        path = _within_folder(wanted_by, name)
        if not path.exists():
            raise errors.Config.InvalidValue(f"{wanted_by}: there is no file or folder {name}.")
        found.update(_files_in(path, but=plan.folder))
    return sorted(found)


def _named(plan: Plan) -> Iterator[tuple[str, str | Path]]:
    flags = plan.flags
    for path in user_config.files_of(flags.benchmark_config_file or "", flags.data_search_paths):
        if not path.is_relative_to(text_files.SHIPPED_CONFIGS):
            yield "--benchmark_config_file", path

    named = [("benchmark_modules", name) for name in flags.benchmark_modules]
    named += [("price_file", flags.price_file or "")]
    named += [(flag, run.flags.get(flag) or "") for run in plan.runs for flag in _OF_A_RUN]
    for flag, name in named:
        if user_path(name).is_absolute() and name not in ",".join(plan.typed.get(flag, ())):
            raise errors.Config.InvalidValue(
                f"{flag} in the suite: the runner has no {name}. Give a path from this folder."
            )
        if name:
            yield f"--{flag}", name

    for module in map(user_path, flags.benchmark_modules):
        if module.suffix.lower() in (".yaml", ".yml"):
            yield from ((str(module), each) for each in _listed_in(module))
        else:
            yield from ((str(module), each) for each in _imported_by(module, module.parent, set()))
    yield from (("--schedule_files", name) for name in flags.schedule_files)


def _listed_in(benchmark: Path) -> Iterator[Path]:
    for file in definition.read(benchmark).every_file:
        if user_path(str(file.node.value)).is_absolute():
            raise file.node.invalid("the runner has other folders. Give a path from this file's.")
        yield file.source


def _imported_by(source: Path, folder: Path, seen: set[str]) -> Iterator[Path]:
    """The modules and packages in `folder` that it imports, even inside a function."""
    try:
        tree = ast.parse(source.read_bytes())
    except (SyntaxError, ValueError):  # A night that imports it says where the mistake is.
        return
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {each.name.partition(".")[0] for each in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module.partition(".")[0])
    names -= {*seen, *sys.stdlib_module_names, "accelbench"}
    seen |= names
    for name in sorted(names):
        module, package = folder / f"{name}.py", folder / name
        sources = [module] if module.is_file() else sorted(package.rglob("*.py"))
        if sources:
            yield module if module.is_file() else package
        for each in sources:
            yield from _imported_by(each, folder, seen)


def _files_in(path: Path, *, but: Path) -> Iterator[Path]:
    """A folder's hidden files stay here: .git is large, and .env is secret."""
    if path.is_file():
        yield path
    elif path.is_dir() and absolute(path) != absolute(but):
        for entry in path.iterdir():
            if not entry.name.startswith((".", "__pycache__")):
                yield from _files_in(entry, but=but)


def _within_folder(wanted_by: str, name: str | Path) -> Path:
    path = Path(absolute(name))
    if not path.is_relative_to(Path.cwd()):
        raise errors.Config.InvalidValue(
            f"{wanted_by}: the runner gets only this folder, and {name} is outside it."
        )
    return path.relative_to(Path.cwd())
