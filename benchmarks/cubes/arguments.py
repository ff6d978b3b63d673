"""The words that follow `docker build` and `docker run`, as MLCube's contract has them."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accelbench.benchmarks.cubes.definition import FILE, Cube, Docker, Parameter, Task
from accelbench.config import secrets

_VARIABLE = re.compile(r"(?:--env=|-e=?)(.+)")


class Place(NamedTuple):
    """Where a cube lies, on the controller or on a machine."""

    folder: str
    home: str

    def of(self, parameter: Parameter) -> str:
        return self._resolve("workspace", self.expand(parameter.path))

    def mounted_for(self, parameter: Parameter) -> str:
        """A file comes with its folder, so that the task can create or replace it."""
        path = self.of(parameter)
        return posixpath.dirname(path) if parameter.kind == FILE else path

    def context(self, docker: Docker) -> str:
        return self._resolve(docker.build_context)

    def build_file(self, docker: Docker) -> str:
        return self._resolve(docker.build_context, docker.build_file)

    def expand(self, word: str) -> str:
        return self.home + word[1:] if word == "~" or word.startswith("~/") else word

    def _resolve(self, *parts: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, *parts))


def is_within(path: str, folder: str) -> bool:
    return posixpath.commonpath([path, folder]) == folder


def outermost(paths: Iterable[str]) -> list[str]:
    distinct = sorted(set(paths))
    return [p for p in distinct if not any(p != at and is_within(p, at) for at in distinct)]


def build(docker: Docker, place: Place) -> list[str]:
    target = ["-t", docker.image, "-f", place.build_file(docker), place.context(docker)]
    return [*docker.build_args, *target]


def run(cube: Cube, task: Task, place: Place, all_gpus: Sequence[str] = ()) -> list[str]:
    """Every parameter's kind must be known. `all_gpus` pass the run's GPUs through."""
    docker = cube.docker
    own = [*(docker.gpu_args if cube.accelerator_count else docker.cpu_args), *docker.run_args]
    if cube.accelerator_count:
        own = _with_gpus(own, all_gpus)
    words = list(map(place.expand, own))
    if task.entrypoint:
        words.append(f"--entrypoint={task.entrypoint[0]}")

    folders = dict.fromkeys(map(place.mounted_for, task.parameters))
    mounts = {folder: f"/mlcube_io{number}" for number, folder in enumerate(folders)}
    for folder, inside in mounts.items():
        asked = {each.access for each in task.parameters if place.mounted_for(each) == folder}
        access = next((f":{access}" for access in ("rw", "ro") if access in asked), "")
        words += ["--volume", f"{folder}:{inside}{access}"]

    words += [docker.image, *(task.entrypoint[1:] if task.entrypoint else [task.name])]
    for each in task.parameters:
        name = f"/{posixpath.basename(place.of(each))}" if each.kind == FILE else ""
        words.append(f"--{each.name}={mounts[place.mounted_for(each)]}{name}")
    return words


def apart_from_secrets(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The words without the variables that hold a secret, and those variables."""
    rest: list[str] = []
    assignments = []
    for word in words:
        joined = _VARIABLE.fullmatch(word)
        if not secrets.are_in(word):
            rest.append(word)
        elif rest[-1:] in (["-e"], ["--env"]):
            rest.pop()
            assignments.append(word)
        elif joined:
            assignments.append(joined[1])
        else:
            rest.append(word)
    return rest, dict(each.partition("=")[::2] for each in assignments)


def _with_gpus(own: Sequence[str], all_gpus: Sequence[str]) -> list[str]:
    """A cube that picks some of the GPUs keeps its pick. `all` means all of the run's."""
    words: list[str] = []
    for word in own:
        if words[-1:] == ["--gpus"] and word == "all" and all_gpus:
            words.pop()
        elif word != "--gpus=all" or not all_gpus:
            words.append(word)
    has_pick = any(word.partition("=")[0] == "--gpus" for word in words)
    return words if has_pick else [*words, *all_gpus]
