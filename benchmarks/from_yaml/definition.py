"""Reads a benchmark's YAML file, and refuses a bad one with its line."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from accelbench import launch
from accelbench.benchmarks.from_yaml import options, trains
from accelbench.benchmarks.from_yaml.hardware import Needs
from accelbench.benchmarks.from_yaml.readings import Reading, check_pattern
from accelbench.benchmarks.from_yaml.requirements import Requirements
from accelbench.benchmarks.from_yaml.script import Script
from accelbench.benchmarks.from_yaml.trains import Trains
from accelbench.benchmarks.training.metrics import TOKENS
from accelbench.config import text_files
from accelbench.config.checks import check_absolute, check_positive, spelt
from accelbench.config.options import Option, decode, option
from accelbench.config.tree import Node, Origin
from accelbench.config.yaml_reader import YamlReader
from accelbench.files import user_path
from accelbench.sample import PKB_LABELS

_SPREADING = ("torchrun", "mpi")
_BLOCKS = (
    *("files", "mounts", "options", "setup", "command", "metrics", "labels"),
    *("machines", "needs", "requirements", "trains"),
)
_OUR_LABELS = (
    *("scale", "comparable", "not_comparable_reason", "code_version", "launcher"),
    *PKB_LABELS,
)
_LARGEST_SOURCE = 1 << 20


@dataclass(frozen=True)
class Settings:
    """The keys that hold a plain value."""

    name: str = option(check=spelt(r"[A-Za-z][A-Za-z0-9_]*", "letters, digits and _, as in my_job"))
    description: str | None = None
    image: str | None = option(None, check=spelt(r"[^\s-]\S*", "an image, such as python:3.12"))
    launcher: str = option("every_host", choices=launch.LAUNCHERS)
    ranks_per_host: int | None = option(None, minimum=1, maximum=options.MOST_RANKS)
    expected_minutes: float | None = option(None, check=check_positive)
    scales: tuple[str, ...] = option((), choices=("mini", "short", "full"))
    python: str | None = option(None, check=spelt(r"3\.\d+", 'a version, such as "3.12"'))


class File(NamedTuple):
    source: Path
    target: PurePath
    """Within the working folder."""
    node: Node


@dataclass(frozen=True)
class Definition:
    root: Node
    settings: Settings
    options: Mapping[str, Option]
    """By the name of its variable."""
    files: tuple[File, ...]
    mounts: tuple[str, ...]
    setup: Script | None
    command: Script
    readings: tuple[Reading, ...]
    labels: Mapping[str, str]
    """The pattern of each."""
    needs: Needs
    requirements: Requirements | None
    trains: Trains | None

    @property
    def scales(self) -> tuple[str, ...]:
        return self.settings.scales or (("short",) if self.trains else ())

    @property
    def heeds_devices(self) -> bool:
        """Any other runs on whatever the machines have, even a device that we cannot drive."""
        return bool(self.scales or self.requirements or self.needs != Needs())

    @property
    def every_file(self) -> tuple[File, ...]:
        """With the requirements, which are read here and not copied."""
        pins = self.requirements.files.values() if self.requirements else ()
        return (*self.files, *(File(path, PurePath(path.name), node) for path, node in pins))

    def check(self) -> None:
        """What only the start of a run needs, so that a teardown never fails over it."""
        for file in self.files:
            if not file.source.exists():
                raise file.node.invalid(f"there is no file or folder {file.source}.")
        for script in filter(None, (self.setup, self.command)):
            script.check()
        if self.requirements:
            self.requirements.check()

    def digest(self) -> str:
        """Lets an alert say that the code changed. A large file counts by its size alone."""
        digest = hashlib.sha256(ascii([self.setup and self.setup.text, self.command.text]).encode())
        for path in (path for file in self.every_file for path in _sources_in(file.source)):
            size = path.stat().st_size
            digest.update(path.read_bytes() if size <= _LARGEST_SOURCE else b"%d" % size)
        return digest.hexdigest()[:12]


def read(path: Path) -> Definition:
    root = Node(YamlReader().read(text_files.read(path), str(path)), "", Origin(str(path), 1))
    settings = decode(Settings, root, _BLOCKS)
    for key in ("command",) if root.child("trains").value else ("command", "metrics"):
        if not root.child(key).value:
            raise root.child(key).missing("this key is required, and must not be empty.")
    declared = options.read(root.child("options"), prefix=f"{settings.name}_")
    if settings.launcher in _SPREADING:
        declared[options.RANKS] = options.ranks(f"{settings.name}_", settings.ranks_per_host)
    elif settings.ranks_per_host:
        raise root.child("ranks_per_host").invalid("needs the launcher torchrun or mpi.")

    root.child("machines").mapping()  # What it holds is checked as any `vm_spec` is.
    labels = _labels(root.child("labels"), declared)
    setup, mount = root.child("setup"), Option(name="", is_optional=False, check=check_absolute)
    return Definition(
        root,
        settings,
        declared,
        _files(root.child("files"), path.parent),
        tuple(map(mount.read, _one_or_many(root.child("mounts")))),
        Script.read(setup) if setup.value else None,
        Script.read(root.child("command")),
        tuple(Reading.read(name, node) for name, node in root.child("metrics").entries()),
        labels,
        decode(Needs, root.child("needs")),
        _requirements(root, settings, path.parent),
        _trains(root, [*declared, *labels]),
    )


def _labels(block: Node, declared: Mapping[str, Option]) -> dict[str, str]:
    for name, node in block.entries():
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise node.invalid("use only letters, digits and _.")
        if name in (*_OUR_LABELS, *declared):
            raise node.invalid("an option or a label of ours has this name. Choose another.")
        if isinstance(node.value, str) and "(" not in node.value:
            raise node.invalid(
                "expected a pattern with one group, as in 'version (\\S+)'. "
                "A label with a fixed value goes in --metadata."
            )
    pattern = Option(name="", is_optional=False, check=check_pattern)
    return {name: pattern.read(node) for name, node in block.entries()}


def _requirements(root: Node, settings: Settings, folder: Path) -> Requirements | None:
    if not (node := root.child("requirements")).value:
        if settings.python:
            raise root.child("python").invalid("it is the Python for `requirements`. Give those.")
        return None
    if settings.image:
        raise node.invalid("give either `requirements` or `image`.")
    return Requirements.read(node, folder, settings.python)


def _trains(root: Node, names: list[str]) -> Trains | None:
    if root.child("trains").value is None:
        return None
    for name, node in root.child("metrics").entries():
        if any(name in each.names for each in TOKENS.metrics):
            raise node.invalid("`trains` gives a metric of this name. Choose another.")
    for name, node in root.child("labels").entries():
        if name in ("engine", "chips"):
            raise node.invalid("`trains` gives a label of this name. Choose another.")
    for name, node in root.child("options").entries():
        if name in trains.variables(None):
            raise node.invalid("`trains` sets this variable. Choose another name.")
    return Trains.read(root.child("trains"), names)


def _sources_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith((".", "__pycache__")):
                yield from _sources_in(entry)


def _one_or_many(node: Node) -> list[Node]:
    return [node] if isinstance(node.value, str) else node.items()


def _files(listed: Node, folder: Path) -> tuple[File, ...]:
    """One from below the YAML file's folder keeps its place. Any other keeps only its name."""
    files: dict[PurePath, File] = {}
    for node in _one_or_many(listed):
        typed = user_path(Option(name="", is_optional=False).read(node))
        if re.search(r"[*?]", str(typed)) and not (folder / typed).exists():
            raise node.invalid("a pattern is not expanded. List the files, or their folder.")
        is_below = not typed.is_absolute() and ".." not in typed.parts
        file = File(folder / typed, typed if is_below else PurePath(typed.name), node)
        if file.target.name == "..":
            raise node.invalid("give the folder by its name.")
        if (earlier := files.setdefault(file.target, file)).source != file.source:
            raise node.invalid(f"it would replace {earlier.source} in the working folder.")
    return tuple(files.values())
