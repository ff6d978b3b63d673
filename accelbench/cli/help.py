"""`--help`, `--helpmatch` and the flag reference, all from the options' declarations."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from accelbench import errors
from accelbench.config.flag_schema import FlagGroup, core_groups
from accelbench.config.options import Option

INFORMATION_FLAGS = {
    **{name: Option(name=name, kind=bool) for name in ("h", "help", "helpshort", "helpfull")},
    "version": Option(name="version", kind=bool),
    "helpmatch": Option(name="helpmatch"),
    "helpmatchmd": Option(name="helpmatchmd"),
}

_WIDTH = 80
_MAX_CHOICES_SHOWN = 10
_COMMON = (
    *("benchmarks", "cloud", "project", "zone", "machine_type", "tpu_type", "scale"),
    *("benchmark_config_file", "config_override", "static_vm_file", "benchmark_modules"),
    *("dry_run", "max_cost_usd", "timeout_minutes", "retries", "run_stage", "json_path"),
)
_HEAD = """\
Runs MLPerf-class benchmarks, with PerfKitBenchmarker's flags, YAML and results.

  pkb --benchmarks=mlperf --cloud=Local   train a small ResNet on this machine
  pkb --benchmarks=mlperf --cloud=GCP     ResNet-50 on rented GPUs or TPUs
  pkb list                                show the benchmarks
  pkb doctor [flags]                      check that the cloud is ready
  pkb score PATH... [--round=4.0]         judge and score MLPerf logs
  pkb data list|fetch|prepare|verify|upload|disk NAME [--source=] [--dest=]
  pkb regressions [accept KEY]            show what got slower, and why
  pkb compare RUN... [--metric=NAME]      rank runs, or set two side by side
  pkb compare [A] B --fail_if_worse=5     exit with 3 if B is over 5% worse
  pkb sweep [--delete]                    find what is left in the cloud
  pkb resume RUN_URI                      finish a run whose controller died
  pkb nightly --benchmark_config_file=F   run a suite, and say what got slower
  pkb schedule systemd|cron|github|cloudrun|kubernetes [flags of pkb nightly]
  pkb history [list|export|import]        every run that was made
  pkb report [--report_path=FILE]         the history as one HTML page
"""
_TAIL = """
  --flagfile               Reads more flags from a file, one on each line.
  --helpmatch              Shows the flags whose module or name matches a regex.
  --helpfull, --version

Exit status: 0 if every run succeeded, 1 otherwise."""


def short() -> str:
    options = {name: option for group in core_groups() for name, option in group.options.items()}
    rows = (
        textwrap.fill(
            options[name].help + (f" Default: {d}." if (d := _default(options[name])) else ""),
            _WIDTH,
            initial_indent=f"  --{name}".ljust(27),
            subsequent_indent=" " * 27,
        )
        for name in _COMMON
    )
    return "\n".join([_HEAD, *rows]) + _TAIL


def matching(groups: Iterable[FlagGroup], pattern: str, *, markdown: bool = False) -> str:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise errors.Config.InvalidValue(
            f"--helpmatch: not a regular expression: {error}."
        ) from None
    sections = []
    for group in groups:
        is_whole = regex.search(group.module) or regex.search(f"{group.module}_benchmark")
        options = [each for each in group.options.values() if is_whole or regex.search(each.name)]
        if options:
            sections.append("\n".join((_as_markdown if markdown else _as_text)(group, options)))
    if not sections:
        raise errors.Config.InvalidValue(f"--helpmatch: no module or flag matches '{pattern}'.")
    return "\n\n".join(sections)


def _as_text(group: FlagGroup, options: list[Option]) -> Iterator[str]:
    yield f"{group.title} ({group.module})"
    for option in options:
        default = f"={text}" if (text := _default(option)) else ""
        yield f"  --{'[no]' if option.kind is bool else ''}{option.name}{default}"
        yield textwrap.fill(
            _meaning(option), _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
        )


def _as_markdown(group: FlagGroup, options: list[Option]) -> Iterator[str]:
    yield f"## {group.title.partition('.')[0]}\n\n| Flag | Default | Meaning |\n|---|---|---|"
    for option in options:
        default = ", ".join(f"`{part}`" for part in _default(option).split(",") if part)
        meaning = _meaning(option).replace("|", r"\|")
        yield f"| `--{option.name}` | {default} | {meaning} |"


def _meaning(option: Option) -> str:
    parts = [option.help]
    if not callable(option.choices) and 0 < len(option.choices) <= _MAX_CHOICES_SHOWN:
        parts.append(f"{'Any' if option.is_list else 'One'} of: {', '.join(option.choices)}.")
    if option.repeatable:
        parts.append("Repeatable.")
    return " ".join(parts)


def _default(option: Option) -> str:
    value: Any = None if option.secret else option.default
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return "true" if value is True else "" if value is None or value is False else str(value)
