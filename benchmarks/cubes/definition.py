"""What an `mlcube.yaml` says, checked. Nothing here touches a file or a machine."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from accelbench.config.options import Option
from accelbench.config.spelling import closest
from accelbench.config.tree import Node
from accelbench.config.yaml_reader import YamlReader

FILE_NAME = "mlcube.yaml"
STRATEGIES = ("pull", "auto", "always")
FILE, DIRECTORY = "file", "directory"

_RUN_KEYS = ("--network", "--security-opt", "--gpus", "--memory", "--cpuset-cpus")
_DOCKER_KEYS = (
    *("image", "docker", "runner", "env_args", "gpu_args", "cpu_args", *_RUN_KEYS),
    *("build_args", "build_context", "build_file", "build_strategy"),
)
_NAME = re.compile(r"\w[\w.-]*")
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_FOR_A_SHELL = re.compile(r"\$[(A-Za-z_]|`")
_PLACES = {"${runtime.workspace}": ".", "${workspace}": ".", "${runtime.root}": ".."}


@dataclass(frozen=True)
class Parameter:
    name: str
    path: str
    """Relative to the cube's workspace, unless it starts with / or ~."""
    kind: str | None
    """None if only a look at the path can tell."""
    is_output: bool
    access: str | None = None
    """ro or rw."""
    is_overridden: bool = False


@dataclass(frozen=True)
class Task:
    name: str
    entrypoint: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    """Inputs first."""


@dataclass(frozen=True)
class Docker:
    """Each of the `_args` is a list of docker's own words."""

    image: str
    build_strategy: str
    build_context: str
    """Relative to the cube's folder."""
    build_file: str
    """Relative to the context."""
    build_args: tuple[str, ...]
    gpu_args: tuple[str, ...]
    cpu_args: tuple[str, ...]
    run_args: tuple[str, ...]
    """For every container, with GPUs or without."""


@dataclass(frozen=True)
class Cube:
    name: str
    accelerator_count: int
    docker: Docker
    tasks: tuple[Task, ...]


def read(text: str, source: str) -> Cube:
    """`source` names the file in messages."""
    root = Node(YamlReader().read(text, source))
    if not isinstance(root.value, Mapping):
        raise root.invalid(f"{source} is not a cube: it needs the keys 'docker' and 'tasks'.")
    return _Reader(root, source).cube()


def check_image(name: str) -> None:
    if not _IMAGE.fullmatch(name):
        raise ValueError(f"'{name}' is not the name of an image.")


def check_path(path: str) -> None:
    if ":" in path:
        raise ValueError(f"Docker cannot mount a path with a colon, as '{path}' has.")


def kind_by_spelling(path: str) -> str | None:
    return DIRECTORY if path.endswith("/") else None


class _Reader:
    def __init__(self, root: Node, source: str) -> None:
        self._root = root
        self._source = source

    def cube(self) -> Cube:
        root, platform = self._root, self._root.child("platform")
        _refuse_near_misses(root, ("platform", "docker", "tasks"))
        _refuse_near_misses(platform, ("accelerator_count",))
        for key in ("docker", "tasks"):
            if not root.child(key).mapping():
                is_other = "singularity" in root.value and key != "tasks"
                only = " Only Docker is supported." if is_other else ""
                raise root.missing(f"{self._source} has nothing under '{key}'.{only}")
        count = Option(name="", kind=int, minimum=0).read(platform.child("accelerator_count"))
        return Cube(
            name=self._text(root.child("name")) or "unnamed",
            accelerator_count=count or 0,
            docker=self._docker(root.child("docker")),
            tasks=tuple(self._task(*entry) for entry in root.child("tasks").entries()),
        )

    def _docker(self, node: Node) -> Docker:
        node.allow_keys(_DOCKER_KEYS)
        if not (image := self._text(node.child("image"))):
            raise node.missing("the key 'image' is required.")
        Option(name="", check=check_image).read(node.child("image")._replace(value=image))
        limits = [f"{key}={value}" for key in _RUN_KEYS if (value := self._text(node.child(key)))]
        return Docker(
            image=image,
            build_strategy=_choice(node.child("build_strategy"), STRATEGIES) or "pull",
            build_context=self._text(node.child("build_context")) or ".",
            build_file=self._text(node.child("build_file")) or "Dockerfile",
            build_args=self._assignments(node.child("build_args"), "--build-arg"),
            gpu_args=self._docker_words(node.child("gpu_args")),
            cpu_args=self._docker_words(node.child("cpu_args")),
            run_args=(*limits, *self._assignments(node.child("env_args"), "-e")),
        )

    def _task(self, name: str, node: Node) -> Task:
        _check_name(name, node)
        for side in {"inputs", "outputs"} & node.mapping().keys():
            raise node.child(side).unrecognized("belongs beneath 'parameters'.")
        node.allow_keys(("entrypoint", "parameters", "description"))
        sides = node.child("parameters")
        sides.allow_keys(("inputs", "outputs"))
        parameters = (
            self._parameter(*entry, is_output=side == "outputs")
            for side in ("inputs", "outputs")
            for entry in sides.child(side).entries()
        )
        return Task(name, self._words(node.child("entrypoint")), tuple(parameters))

    def _parameter(self, name: str, node: Node, *, is_output: bool) -> Parameter:
        _check_name(name, node)
        kind = access = None
        if isinstance(node.value, Mapping):
            node.allow_keys(("type", "default", "opts", "description"))
            kind = _choice(node.child("type"), (FILE, DIRECTORY, "unknown"))
            access = _choice(node.child("opts"), ("ro", "rw"))
            node = node.child("default")
        path = self._path(node) or name
        if kind in (None, "unknown"):
            kind = kind_by_spelling(path)
        return Parameter(name, path, kind, is_output, access)

    def _path(self, node: Node) -> str:
        for reference, place in _PLACES.items():
            if isinstance(node.value, str) and node.value.startswith(reference):
                node = node._replace(value=node.value.replace(reference, place, 1))
        path = self._text(node)
        _refuse_shell(path, node)
        Option(name="", check=check_path).read(node._replace(value=path))
        return path

    def _assignments(self, node: Node, option: str) -> tuple[str, ...]:
        if not isinstance(node.value, Mapping):
            return self._docker_words(node)
        pairs = (f"{name}={self._text(value)}" for name, value in node.entries())
        return tuple(word for pair in pairs for word in (option, pair))

    def _docker_words(self, node: Node) -> tuple[str, ...]:
        _refuse_shell(self._text(node), node)
        words = self._words(node)
        if {"-d", "--detach"} & set(words):
            raise node.invalid("a task that detaches can be neither timed nor waited for.")
        # A job has no terminal, and docker refuses to start with these then.
        return tuple(word for word in words if word not in ("-it", "-ti"))

    def _words(self, node: Node) -> tuple[str, ...]:
        try:
            return tuple(shlex.split(self._text(node)))
        except ValueError as error:
            raise node.invalid(f"cannot be split into words: {str(error).lower()}.") from None

    def _text(self, node: Node) -> str:
        """With each `${key.subkey}` replaced by that plain value of the same file."""

        def referred_to(match: re.Match[str]) -> str:
            target = self._root
            for key in match[1].split("."):
                target = target.child(key) if isinstance(target.value, Mapping) else Node(None)
            if not isinstance(target.value, str | int | float) or "${" in str(target.value):
                raise node.invalid(f"{match[0]} is not a plain value of this file. Write it out.")
            return _scalar(target)

        return _REFERENCE.sub(referred_to, _scalar(node))


def _scalar(node: Node) -> str:
    return Option(name="").read(node) or ""


def _choice(node: Node, choices: tuple[str, ...]) -> str | None:
    return Option(name="", choices=choices).read(node) or None


def _check_name(name: str, node: Node) -> None:
    if not _NAME.fullmatch(name):
        raise node.invalid("a name is made of letters, digits, '_', '.' and '-'.")


def _refuse_shell(text: str, node: Node) -> None:
    if _FOR_A_SHELL.search(text):
        raise node.invalid("no shell expands variables or commands here. Write the value out.")


def _refuse_near_misses(node: Node, known: Iterable[str]) -> None:
    """For maps in which cubes also keep keys of their own."""
    absent = set(known) - node.mapping().keys()
    for key, entry in node.entries():
        if (meant := closest(key, absent, cutoff=0.82)) and key not in known:
            raise entry.unrecognized(f"unknown key '{key}'. Did you mean '{meant}'?")
