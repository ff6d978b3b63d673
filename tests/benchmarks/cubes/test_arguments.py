"""The words that follow `docker`, beside those of MLCube itself."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from accelbench.benchmarks.cubes import arguments, choices, definition
from accelbench.benchmarks.cubes.arguments import Place
from tests.benchmarks.cubes.made import cases, write_cube
from tests.lab import peers
from tests.mlperf import logs

GPUS = ['--gpus="device=GPU-1"', "--device=/dev/nvidia0"]


def our_words(folder, task_name, all_gpus=(), **options):
    options = choices.Options(tasks=(task_name,), **options)
    cube = choices.apply(definition.read((folder / "mlcube.yaml").read_text(), "cube"), options)
    [task], place = cube.tasks, Place(str(folder), os.environ["HOME"])
    parameters = tuple(replace(each, kind=each.kind or "file") for each in task.parameters)
    words = arguments.run(cube, replace(task, parameters=parameters), place, all_gpus)
    return ["build", *arguments.build(cube.docker, place)], words


@pytest.mark.parametrize(
    ("count", "gpu_args", "expected"),
    [
        (0, "--gpus=all", []),
        (1, "", GPUS),
        (1, "--gpus=all", GPUS),
        (1, "--gpus all", GPUS),
        (1, "--gpus device=1", ["--gpus", "device=1"]),
    ],
)
def test_gpus_are_passed_through_once(tmp_path, count, gpu_args, expected):
    write_cube(tmp_path, {"train": None}, count, gpu_args=gpu_args)
    assert our_words(tmp_path, "train", GPUS)[1] == [*expected, "cube", "train"]


class TestAgainstMlcube:
    @pytest.fixture
    def real(self, docker, tmp_path):
        """Gives the calls that MLCube 0.0.9 makes for some tasks."""
        peers.need()
        (docker.folder / "only-record").touch()

        def record(folder, tasks, *words):
            (docker.folder / "calls").unlink(missing_ok=True)
            command = [peers.FOLDER / "bin/mlcube", "run", f"--mlcube={folder}", *words]
            done = subprocess.run(
                [*command, f"--task={','.join(tasks)}", "--platform=docker"],
                env=os.environ | {"MLCUBE_SYSTEM_SETTINGS": str(tmp_path / "settings.yaml")},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return docker.calls("build"), [self._tidy(call[1:]) for call in docker.calls("run")]

        return record

    @staticmethod
    def _tidy(words):
        """It leaves `..` in the paths that it mounts."""
        return [os.path.normpath(word) if ":/mlcube_io" in word else word for word in words]

    @pytest.mark.slow
    def test_every_task_of_the_corpus(self, corpus, real, tmp_path):
        for case in cases(corpus):
            folder = tmp_path / case["id"] / "cube"
            folder.mkdir(parents=True)
            text = Path(shutil.copy(corpus / case["paths"][0], folder)).read_text()
            cube, place = definition.read(text, "cube"), Place(str(folder), "")
            untyped = [p for task in cube.tasks for p in task.parameters if not p.kind]
            for path in (place.build_file(cube.docker), *map(place.of, untyped)):
                logs.save(Path(path), [])
            names = [task.name for task in cube.tasks]
            builds, runs = real(folder, names, "-Pdocker.build_strategy=always")
            assert [our_words(folder, name) for name in names] == [*zip(builds, runs, strict=True)]

    def test_overrides_access_variables_and_limits(self, real, tmp_path):
        inputs = {"a": {"default": "a/", "opts": "ro"}, "b": {"default": "b/", "opts": "ro"}}
        inputs |= {"c": {"type": "file", "default": "c.yaml"}, "d": "~/d/"}
        outputs = {"e": {"default": "b/", "opts": "rw"}, "f": "f/"}
        folder, tasks = tmp_path / "cube", {"go": {"parameters": {"inputs": inputs}}}
        tasks["go"]["parameters"]["outputs"] = outputs
        limits = {"--memory": "1g", "--network": "none", "cpu_args": "--init", "gpu_args": "--no"}
        write_cube(folder, tasks, env_args={"A": 1}, build_args={"B": "c"}, **limits)
        (folder / "Dockerfile").touch()
        overrides = (f"f={tmp_path}/far", "c=other/c.yaml")
        [build], [run] = real(folder, ["go"], "-Pdocker.build_strategy=auto", *overrides)
        assert our_words(folder, "go", parameters=overrides) == (build, run)

    def test_its_known_faults_are_not_ours(self, real, tmp_path):
        spaced = {"parameters": {"outputs": {"out": "my results/"}}}
        one_word = {"entrypoint": "/go", "parameters": {"outputs": {"out": "out/"}}}
        write_cube(tmp_path, {"spaced": spaced, "one_word": one_word})
        _, theirs = real(tmp_path, ["spaced", "one_word"])
        volume = f"{tmp_path}/workspace/my results:/mlcube_io0"
        assert "--rm" not in theirs[0]
        assert theirs[0][1:3] == volume.split()
        assert our_words(tmp_path, "spaced")[1] == ["--volume", volume, *theirs[0][3:]]
        assert our_words(tmp_path, "one_word")[1] == [*theirs[1], "--out=/mlcube_io0"]
