"""MLCube: runs the tasks of any cube in Docker, times each, and scores their MLPerf logs."""

import logging
from collections.abc import Iterator

from accelbench import errors, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.cubes import scores
from accelbench.benchmarks.cubes.arguments import Place
from accelbench.benchmarks.cubes.choices import Options
from accelbench.benchmarks.cubes.engine import Engine
from accelbench.benchmarks.cubes.sources import source_of
from accelbench.config.specs import RunSpec
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

BENCHMARK_NAME = "mlcube"
BENCHMARK_CONFIG = """
mlcube:
  description: Runs the tasks of an MLCube, times each, and scores the MLPerf logs that they leave.
  vm_groups:
    default:
      vm_spec:
        GCP: {machine_type: a2-highgpu-1g, boot_disk_size: 200}
        AWS: {machine_type: g5.2xlarge, zone: us-west-2, boot_disk_size: 200}
        Azure: {machine_type: Standard_NC24ads_A100_v4, zone: westus2, boot_disk_size: 200}
      disk_spec:
        GCP: {disk_size: 500, mount_point: /scratch}
        AWS: {disk_size: 500, mount_point: /scratch}
        Azure: {disk_size: 500, mount_point: /scratch}
"""
MAIN_METRICS = (
    *("score", "time_to_train", "eval_accuracy", "speed"),
    *("throughput", "latency", "task_time"),
)


def CheckPrerequisites(config: RunSpec) -> None:
    if len(config.machines) != 1 or config.tpu_groups:
        raise errors.Config.InvalidValue("mlcube runs on one machine, and not on a TPU.")
    [machine] = config.machines
    if machine.abilities.container_engine != "docker":
        raise errors.Config.InvalidValue(
            f"mlcube needs Docker, which --cloud={machine.cloud} cannot use."
        )
    runtimes.refuse_user_python(config, "a cube")
    source_of(config).check()
    runtimes.check(config, image="mlcube")


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    vm, source, docker = spec.vms[0], source_of(spec.config), _engine(spec)
    spec.cube_folder, spec.cube_text = source.deliver(vm, docker.tree)
    cube = source.cube(spec.cube_text)
    spec.run_labels["cube"] = cube.name
    spec.accelerators_used = None if cube.accelerator_count else ()
    docker.install(cube, _place(spec))


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    _engine(spec).remove_containers()  # Those of a call that failed would slow this one.
    return _run_tasks(spec)


def Resume(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    return _run_tasks(spec)


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    docker = _engine(spec)
    docker.remove_containers()
    if not spec.vms[0].abilities.is_rented:
        docker.remove_files()


def _run_tasks(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    cube, docker, place = source_of(spec.config).cube(spec.cube_text), _engine(spec), _place(spec)
    scale, failures = spec.config.software.scale, []
    for number, task in enumerate(cube.tasks, start=1):
        _log.info("Task %d of %d: %s.", number, len(cube.tasks), task.name)
        logs = spec.output_folder / f"run_{spec.run_number}" / f"{number}-{task.name}"
        done = docker.run(cube, task, place, f"task-{spec.run_number}-{number}", logs)
        labels = scores.verdict_labels(scale, "a container's running time is no MLPerf result")
        labels |= {"task": task.name, "task_number": number}
        yield Sample("task_time", round(done.seconds, 3), "seconds", labels)
        results = scores.Scores(task.name, scale, spec.options.round)
        yield from results.samples(done.outputs, done.stdout)
        failures += [f"{failure} See {logs}" for failure in results.failures]
    if failures and scale != "short":  # A short run has no target to meet.
        raise errors.Benchmarks.RunError("\n".join(failures))


def _engine(spec: BenchmarkSpec[Options]) -> Engine:
    return Engine(spec.vms[0], spec.uuid)


def _place(spec: BenchmarkSpec[Options]) -> Place:
    home, _ = spec.vms[0].RemoteCommand("printf %s ~")
    return Place(spec.cube_folder, home)
