"""A submission as YAML describes it: where its code is, and how to start it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from accelbench import errors
from accelbench.config import text_files
from accelbench.config.options import Option, decode, option
from accelbench.config.spelling import suggest
from accelbench.config.tree import Node, Origin
from accelbench.config.yaml_reader import YamlReader
from accelbench.datasets import catalogue
from accelbench.files import digest
from accelbench.mlperf import rounds, rules
from accelbench.packages.git_checkout import check_commit, check_url

DEFAULT_ROUND = "2.0"
_PLACEHOLDERS = (
    *("image", "data", "logs", "seed", "hosts", "rank", "coordinator", "devices", "gpus"),
    *("sockets", "cores_per_socket", "threads_per_core"),
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_TEXT = Option(name="text", is_optional=False)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"'{name}' cannot be the name of a variable.")


def check_inside(path: str) -> None:
    if not re.fullmatch(r"[\w.+@=, /-]+", path) or path[0] == "/" or ".." in path.split("/"):
        raise ValueError(f"expected a relative path with no `..` or wildcard, got '{path}'.")


def check_round(name: str) -> None:
    known = [f"v{each}" for each in rounds.PUBLISHED["training"]]
    if f"v{name.removeprefix('v')}" not in known:
        raise ValueError(
            f"'{name}' is no round of MLPerf Training. Choose from: {', '.join(known)}."
        )


def _check_file_pattern(pattern: str) -> None:
    if not pattern or "/" in pattern:
        raise ValueError(f"expected a pattern for a file's name, such as *.log, got '{pattern}'.")


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The keys of an entry that hold plain values. docs/vendors.md explains them."""

    benchmark: str
    round: str = option(check=check_round)
    repository: str = option(check=check_url)
    commit: str = option(check=check_commit)
    folder: str = option(".", check=check_inside)
    image: str | None = None
    dockerfile: str | None = option(None, check=check_inside)
    batch_script: str | None = option(None, check=check_inside)
    starts_container: bool = False
    terminal: bool = False
    clear_caches: bool = False
    packages: tuple[str, ...] = ()
    config: str | None = option(None, check=check_inside)
    logs: str | None = option(None, check=_check_file_pattern)
    dataset: str | None = option(None, choices=catalogue.every)
    data_files: tuple[str, ...] = option((), commas=False)
    accelerator: str = option("gpu", choices=("gpu", "tpu", "none"))
    made_for: tuple[str, ...] = ()
    devices: int | None = option(None, minimum=1)
    hosts: int | None = option(None, minimum=1)
    minutes: float = option(240, minimum=1)
    published: bool = False


@dataclass(frozen=True, kw_only=True)
class Submission(Keys):
    command: tuple[str, ...]
    environment: Mapping[str, str | None]
    """None is for the user to give."""
    without_root: Mapping[str, str]
    """Variables that keep the command from calling sudo, for machines where we use none."""
    expect: Mapping[str, str]
    """What variables must hold once the config has been read."""

    def __str__(self) -> str:
        return f"{self.benchmark} v{self.round}"

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.dockerfile or self.starts_container or self.uses("image"))

    @property
    def image_name(self) -> str:
        """An image that is built is named for its recipe."""
        recipe = digest(self.commit, self.folder, self.dockerfile or "")
        return self.image or f"accelbench-{self.benchmark}:{recipe}"

    def uses(self, placeholder: str) -> bool:
        texts = filter(None, self.environment.values())
        return any(placeholder in _PLACEHOLDER.findall(text) for text in texts)


def fill(template: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


def choose(source: str, benchmark: str, round_name: str | None) -> Submission:
    """`source` is `nvidia`, or the path of a file."""
    everything, name = read(locate(source)), rules.canonical(benchmark)
    by_round = {each.round: each for each in everything if each.benchmark == name}
    if not by_round:
        others = ", ".join(sorted({each.benchmark for each in everything}))
        raise errors.Config.InvalidValue(
            f"--mlperf_benchmark: {source} has no {benchmark}. It has: {others}."
        )
    default = next(iter(by_round)) if len(by_round) == 1 else DEFAULT_ROUND
    wanted = round_name.removeprefix("v") if round_name else default
    if wanted not in by_round:
        raise errors.Config.InvalidValue(
            f"--mlperf_training_version: {source} has no {name} for v{wanted}. "
            f"It has one for: {', '.join(f'v{each}' for each in sorted(by_round))}."
        )
    return by_round[wanted]


def locate(source: str) -> Path:
    if source.lower() == "nvidia":
        return text_files.SHIPPED_CONFIGS / "nvidia.yaml"
    if path := text_files.find(source, [Path(), text_files.SHIPPED_CONFIGS]):
        return path
    raise errors.Config.InvalidValue(
        f"--mlperf_implementation: expected ours, nvidia or a YAML file, and there is no {source}."
    )


def read(path: Path) -> list[Submission]:
    """Other keys than `submissions` are left alone: they hold anchors, or a benchmark's config."""
    root = Node(YamlReader().read(text_files.read(path), str(path)), "", Origin(str(path)))
    if not (entries := root.child("submissions").items()):
        raise root.missing("expected a list under the key 'submissions'.")
    found: dict[str, Submission] = {}
    for entry in entries:
        submission = _submission(entry)
        if found.setdefault(str(submission), submission) is not submission:
            raise entry.invalid(f"{submission} is described twice.")
    return list(found.values())


def _submission(node: Node) -> Submission:
    keys = decode(Keys, node, ("command", "environment", "without_root", "expect"))
    name, round_name = rules.canonical(keys.benchmark), keys.round.removeprefix("v")
    known = {r.benchmark for r in rules.RULES if r.suite == "training" and round_name in r.rounds}
    if name not in known:
        hint = suggest(name, known)
        raise node.child("benchmark").invalid(f"v{round_name} has no '{keys.benchmark}'.{hint}")
    submission = Submission(
        **vars(replace(keys, benchmark=name, round=round_name)),
        command=_command(node, keys.batch_script),
        environment={
            key: None if entry.value is None else _template(entry)
            for key, entry in _variables(node.child("environment"))
        },
        without_root={k: _template(entry) for k, entry in _variables(node.child("without_root"))},
        expect={key: _template(entry) for key, entry in _variables(node.child("expect"))},
    )
    _check_together(submission, node)
    return submission


def _check_together(submission: Submission, node: Node) -> None:
    if submission.image and submission.dockerfile:
        raise node.child("dockerfile").invalid("give `image` or `dockerfile`, not both.")
    if submission.batch_script and submission.accelerator == "tpu":
        raise node.child("batch_script").invalid("it cannot run on a TPU.")
    for key, placeholder in (("logs", "logs"), ("dataset", "data"), ("data_files", "data")):
        if getattr(submission, key) and not submission.uses(placeholder):
            raise node.child(key).invalid(f"no variable of `environment` holds {{{placeholder}}}.")
    if any(name.startswith("-") for name in submission.packages):
        raise node.child("packages").invalid("expected the names of packages.")


def _command(parent: Node, batch_script: str | None) -> tuple[str, ...]:
    node = parent.child("command")
    if batch_script:
        if node.value:
            raise node.invalid("give `command` or `batch_script`, not both.")
        return (batch_script,)
    if not node.value:
        raise parent.missing("the key 'command' is required, or 'batch_script'.")
    if isinstance(node.value, list):
        return tuple(map(_TEXT.read, node.items()))
    return ("bash", "-c", _TEXT.read(node))


def _variables(node: Node) -> list[tuple[str, Node]]:
    for name, entry in node.entries():
        try:
            check_name(name)
        except ValueError as error:
            raise entry.invalid(str(error)) from None
    return list(node.entries())


def _template(node: Node) -> str:
    if isinstance(node.value, Mapping):
        raise node.invalid('expected text. A placeholder needs quotes, as in "{data}".')
    text: str = _TEXT.read(node)
    for name in _PLACEHOLDER.findall(text):
        if name not in _PLACEHOLDERS:
            raise node.invalid(f"unknown placeholder {{{name}}}.{suggest(name, _PLACEHOLDERS)}")
    return text
