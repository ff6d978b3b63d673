"""`pkb schedule`: writes a scheduler's files, and says how to install them. It installs nothing."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from accelbench import errors, files
from accelbench.benchmarks.from_yaml.benchmark import YamlBenchmark
from accelbench.cli import arguments, environment, reports, run
from accelbench.cli.request import Request, is_secret
from accelbench.config import secrets
from accelbench.config.flag_schema import FlagSchema
from accelbench.config.invocation import SECRET_FLAGS_VARIABLE, SECRET_VARIABLES, WEBHOOK_VARIABLE
from accelbench.config.spelling import suggest
from accelbench.config.tree import Node
from accelbench.runner import turns
from accelbench.schedule.plan import Plan
from accelbench.schedule.render import render
from accelbench.schedule.targets import TARGETS

_FOR_KUBERNETES = ("schedule_time_zone", "schedule_image", "schedule_claim", "schedule_files")
_OUR_OWN = (
    *("schedule_time", "schedule_dir", "schedule_source", "schedule_region"),
    *(*_FOR_KUBERNETES, "dry_run", "format"),
)
_HOSTED = ("github", "cloudrun", "kubernetes")
_OUR_FILE = files.Kind.marked("a file of `pkb schedule`", rb"accelbench|COPY \. /suite")
_WAY_OUT = f"Export {SECRET_FLAGS_VARIABLE}='--NAME=VALUE ...' instead, which is kept apart."


def schedule(words: Sequence[str], request: Request) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    if len(words) != 1 or words[0] not in TARGETS:
        hint = suggest(words[0], TARGETS) if len(words) == 1 else ""
        raise errors.Config.InvalidValue(f"pkb schedule takes one of {', '.join(TARGETS)}.{hint}")
    [target], flags = words, request.invocation
    chosen = TARGETS[target](_plan(request, target))
    plan, (texts, commands) = chosen.plan, render(target, chosen)
    installer = f"{plan.name}.install.sh"
    texts[installer] = f"#!/bin/sh\nset -eu\ncd {shlex.quote(os.getcwd())}\n{commands}"
    if not flags.dry_run:
        _write(plan.folder, texts)
    if flags.format == "json":
        document = {
            "name": plan.name,
            "nightly": plan.nightly,
            "sweeps": plan.sweeps,
            "files": {str(plan.folder / name): text for name, text in texts.items()},
            "install": commands,
        }
        return reports.as_json(document), 0
    if flags.dry_run:
        return "\n".join(f"==> {plan.folder / name}\n{text}" for name, text in texts.items()), 0
    written = "".join(f"#   {name}\n" for name in texts)
    return (
        f"# Wrote, in {plan.folder}:\n{written}"
        f"# To install them, run these commands, or: sh {shlex.quote(str(plan.folder / installer))}"
        f"\n\n{commands.rstrip()}"
    ), 0


def _plan(request: Request, target: str) -> Plan:
    flags = request.invocation
    if not flags.benchmark_config_file:
        raise errors.Config.MissingOption(
            "pkb schedule needs a suite: --benchmark_config_file=nightly/local.yaml is one to try."
        )
    turns.refuse_for_nights(flags)
    if flags.run_uri or flags.run_stage != ("all",):
        raise errors.Config.InvalidValue(
            "pkb schedule takes no --run_uri or --run_stage: each night is a whole run of its own."
        )
    for name in _FOR_KUBERNETES:
        if getattr(flags, name) and target != "kubernetes":
            raise errors.Config.InvalidValue(f"--{name} works only with pkb schedule kubernetes.")
    runs = run.plan(request, "schedule", asks_benchmarks=target not in _HOSTED)
    if target in _HOSTED:
        fate = "go into a ConfigMap" if target == "kubernetes" else "be committed"
        refusal = f"this holds a secret, and the suite would {fate}. {_WAY_OUT}"
        _refuse_secrets_in(request.suite, request.schema, refusal)
        for name in {each.name for each in runs}:
            _refuse_files_elsewhere(request.catalog[name].module)
    variables = {name for name in SECRET_VARIABLES if os.environ.get(name)}
    if request.parsed.typed.get("webhook_url", [""])[-1]:
        variables.add(WEBHOOK_VARIABLE)
    return Plan(
        flags=flags,
        runs=runs,
        typed=_passed_on(request),
        secret_variables=sorted(variables),
        folder=files.user_path(flags.schedule_dir).absolute(),
    )


def _passed_on(request: Request) -> arguments.Typed:
    """The command line's flags. Those of the secret variable stand before them."""
    in_variable = arguments.parse(environment.secret_flags(), request.schema, {}).typed
    typed = {}
    for name, texts in request.parsed.typed.items():
        if name == "webhook_url" or not (own := texts[len(in_variable.get(name, ())) :]):
            continue
        if is_secret(name, own, request.schema) or secrets.are_in(own):
            raise errors.Config.InvalidValue(
                f"--{name} holds a secret, which a schedule's files and the process list "
                f"would show. {_WAY_OUT}"
            )
        if name not in _OUR_OWN:
            typed[name] = own
    return typed


def _refuse_secrets_in(node: Node, schema: FlagSchema, refusal: str) -> None:
    if isinstance(node.value, Mapping):
        for key, entry in node.entries():
            if entry.value and (key == "password" or ((o := schema.find(key)) and o.secret)):
                raise entry.invalid(refusal)
            _refuse_secrets_in(entry, schema, refusal)
    elif isinstance(node.value, list):
        for item in node.items():
            _refuse_secrets_in(item, schema, refusal)
    elif secrets.are_in(node.value):
        raise node.invalid(refusal)


def _refuse_files_elsewhere(benchmark: ModuleType) -> None:
    for file in benchmark.files if isinstance(benchmark, YamlBenchmark) else ():
        if not file.source.resolve().is_relative_to(Path.cwd()):
            raise file.node.invalid("the runner gets only this folder, and this is outside it.")


def _write(folder: Path, texts: Mapping[str, str]) -> None:
    for name in texts:
        files.refuse_foreign("schedule_dir", folder / name, _OUR_FILE)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            with files.replacing(folder / name) as file:
                file.write(text)
    except OSError as error:
        raise errors.Config.InvalidValue(
            f"--schedule_dir: cannot write in {folder}: {error.strerror}."
        ) from None
