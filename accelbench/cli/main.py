"""The `pkb` command."""

import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import accelbench
from accelbench import errors
from accelbench.cli import startup
from accelbench.config import secrets

if TYPE_CHECKING:
    from accelbench.cli.console import Console
    from accelbench.cli.request import Request

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_WITH_SECRET_FLAGS = {"resume", "nightly", "schedule", "data", "doctor"}
"""Beside a plain run. Not `sweep`, which would fail on a flag of a module that it lacks."""
_Subcommand = Callable[[], tuple[str, int]]
"""Returns what to print, and the exit status."""


def command() -> int:
    """`main`, in a process that has nothing else to do.

    Imports leave many objects and little garbage. Searching them for it, as they are made and again
    at exit, takes a good part of a short run.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    startup.open_closed_streams()
    startup.name_the_user()
    sys.excepthook = _show_bug
    status = main()
    gc.freeze()
    return status


def _show_bug(_kind: object, error: BaseException, _traceback: object) -> None:
    import traceback

    _complain("".join(traceback.format_exception(error)).rstrip())


def _complain(text: str) -> None:
    with contextlib.suppress(OSError):  # The exit status still tells.
        print(secrets.hidden(text), file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        output, status = _dispatch(sys.argv[1:] if argv is None else argv)
    except errors.Error as error:
        _complain(f"error: {error}")
        return 1
    except OSError as error:
        if not error.strerror:
            raise
        where = f"{error.filename}: " if error.filename else ""
        _complain(f"error: {_why_full(error) or f'{where}{error.strerror}.'}")
        return 1
    except KeyboardInterrupt:
        _complain("Interrupted.")
        return 1
    output = secrets.hidden(output)
    try:
        text = output.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
        print(text, end="\n" if text else "", flush=True)
    except OSError as error:  # A reader or a terminal that went away is no failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or exiting flushes again.
        error.filename = "standard output"
        if message := _why_full(error):
            _complain(f"error: {message}")
            return status or 1
    return status


def _why_full(error: OSError) -> str | None:
    from accelbench import files  # --version does without it.

    return files.why_full(error)


def _dispatch(argv: Sequence[str]) -> tuple[str, int]:
    # Each import waits until it is needed, so that --version and --help answer at once.
    from accelbench.cli import arguments, environment, help
    from accelbench.config.flag_schema import FlagSchema

    argv = arguments.expand_flagfiles(argv)
    parsed = arguments.parse(argv, FlagSchema(), help.INFORMATION_FLAGS)
    typed = parsed.typed
    asked = {name for name, texts in typed.items() if texts[-1] != "false"}
    if "version" in asked:
        return f"accelbench {accelbench.__version__}", 0
    if asked & {"h", "help", "helpshort"} or parsed.positionals[:1] == ["help"]:
        return help.short(), 0
    if parsed.positionals[:1] == ["resume"]:
        argv = [*argv, *(f"--run_uri={word}" for word in parsed.positionals[1:2])]
        argv.append("--run_stage=run,cleanup,teardown")
    startup.require_folders()
    environment.learn_secrets()
    if {*parsed.positionals[:1]} <= _WITH_SECRET_FLAGS:
        argv = [*environment.secret_flags(), *argv]
    return _run_command(argv)


def _run_command(argv: Sequence[str]) -> tuple[str, int]:
    from accelbench.cli import environment, help, request
    from accelbench.cli.console import Console
    from accelbench.runner import journal

    console = Console()
    # Standard output is for our own document alone, whatever a user's module prints.
    with console.attached(), contextlib.redirect_stdout(sys.stderr):
        asked = request.read(argv)
        console.setLevel(logging.getLevelName(asked.invocation.log_level.upper()))
        for name in ("helpfull", "helpmatch", "helpmatchmd"):
            if texts := asked.parsed.typed.get(name):
                pattern = "" if name == "helpfull" else texts[-1]
                return help.matching(asked.schema.groups(), pattern, markdown="md" in name), 0
        journal.keep_in(asked.invocation.history_bucket)
        if asked.parsed.positionals[:1] in (["nightly"], ["schedule"]):  # They need them.
            return _subcommand(asked, argv, console)
        with environment.without_secrets():
            return _subcommand(asked, argv, console)


def _subcommand(asked: "Request", argv: Sequence[str], console: "Console") -> tuple[str, int]:
    from accelbench.cli import maintenance, reports, run
    from accelbench.config.spelling import suggest

    if not (words := asked.parsed.positionals):
        return run.run(asked, console)
    (name, *rest), flags = words, asked.invocation
    bare: dict[str, _Subcommand] = {
        "list": lambda: (reports.benchmark_list(asked.catalog, flags.format), 0),
        "doctor": lambda: maintenance.doctor(asked),
        "sweep": lambda: maintenance.sweep(asked),
        "resume": lambda: run.run(asked, console, is_resuming=True),
        "nightly": lambda: _load("nightly")(asked, console),
        "report": lambda: _load("report")(flags),
    }
    with_arguments: dict[str, _Subcommand] = {
        "score": lambda: _load("score")(rest, flags),
        "history": lambda: _load("history")(rest, flags),
        "regressions": lambda: _load("regressions")(rest, flags),
        "compare": lambda: _load("compare")(rest, flags, asked.planner.flags),
        "data": lambda: _load("data")(rest, asked, argv, console),
        "schedule": lambda: _load("schedule")(rest, asked),
    }
    if name in with_arguments:
        return with_arguments[name]()
    if name in bare and len(rest) <= (name == "resume"):  # Its run's name has become a flag.
        return bare[name]()
    word = words[-1] if name in bare else name
    if word in asked.catalog:
        hint = f" Did you mean '--benchmarks={word}'?"
    elif word.endswith((".yaml", ".yml")):
        hint = f" Did you mean '--benchmark_config_file={word}'?"
    elif name in bare:
        hint = f" pkb {name} takes {'one run' if name == 'resume' else 'only flags'}."
    elif name == "run":
        hint = " Benchmarks run without one: pkb --benchmarks=NAME."
    else:
        hint = suggest(word, [*bare, *with_arguments])
    raise errors.Config.UnrecognizedOption(f"unknown command or argument '{word}'.{hint}")


def _load(name: str) -> Any:
    """The function of that name, in the module of that name."""
    return getattr(importlib.import_module(f"accelbench.cli.{name}"), name)
