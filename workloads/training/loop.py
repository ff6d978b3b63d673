"""The training loop of every model and scale, timed by MLPerf's rules."""

import time
from collections.abc import Generator
from functools import partial
from itertools import count

import jax
from jax.experimental import multihost_utils

from . import devices, mllog
from .checkpoints import Checkpoints
from .inputs.loader import Loader
from .request import Request
from .task import Task
from .trainer import Trainer, place
from .watcher import Diverged, Watcher

_STEPS_BEFORE_TRACE = 5


def train(task: Task, request: Request) -> bool:
    """Returns whether it met its target, or had none."""
    host, hosts = jax.process_index(), jax.process_count()
    with Loader(task.dataset, host, hosts, request.input_workers) as loader:
        started = time.perf_counter()
        trainer = Trainer(task, request.seed)
        outlined = time.perf_counter()
        checkpoints = Checkpoints(task, request, trainer)
        started += time.perf_counter() - outlined  # That was no compiling.
        if request.only_evaluates:
            return _evaluate_only(task, trainer, loader, checkpoints)
        trainer.compile()
        if task.evaluation:
            task.evaluation.compile(task, trainer.outline.variables, trainer.mesh)
        facts = {
            "compile_time": time.perf_counter() - started,
            "flops": task.flops_per_example or trainer.flops_per_example(),
        }
        loader.wait_for_workers()
        if hosts > 1 or jax.default_backend() != "cpu":  # One CPU has nothing to set up.
            trainer.rehearse()
        if not checkpoints.restore():
            trainer.initialize()
        mllog.event("parameter_count", trainer.parameter_count)
        mllog.end("init_stop")

        watcher, is_met = checkpoints.start_clock(), checkpoints.is_met
        mllog.event("train_samples", len(task.dataset.train_keys))
        mllog.event("eval_samples", len(task.dataset.eval_keys))
        try:
            with checkpoints.recording():
                is_met = is_met or _run_epochs(task, request, trainer, loader, watcher, checkpoints)
        except Diverged:
            checkpoints.discard()  # Going on from there would end the same way.
            raise
        finally:
            mllog.end("run_stop", status="success" if is_met else "aborted")
        facts |= watcher.summary()
        # One starved host holds up all, and to the others its steps only look slow.
        facts["input_wait"] = float(multihost_utils.process_allgather(facts["input_wait"]).max())
        peak = devices.peak_memory_bytes()
        mllog.event("performance", input_workers=loader.workers, peak_memory=peak, **facts)
        checkpoints.finish(is_met=is_met)
    return is_met


def _evaluate_only(task: Task, trainer: Trainer, loader: Loader, checkpoints: Checkpoints) -> bool:
    if not task.evaluation:
        raise SystemExit("At this scale there is no held-out data to evaluate on.")
    task.evaluation.compile(task, trainer.outline.variables, trainer.mesh)
    checkpoints.restore()
    mllog.event("parameter_count", trainer.parameter_count)
    mllog.end("init_stop")
    mllog.start("run_start")
    mllog.event("eval_samples", len(task.dataset.eval_keys))
    _evaluate(task, trainer, loader, checkpoints.first_epoch, checkpoints.first_step)
    mllog.end("run_stop", status="success")
    return True


def _run_epochs(
    task: Task,
    request: Request,
    trainer: Trainer,
    loader: Loader,
    watcher: Watcher,
    checkpoints: Checkpoints,
) -> bool:
    schedule, tracer = task.schedule, _tracing(request, watcher)
    first = checkpoints.first_step
    batches = loader.training(task.batch_size, request.seed, partial(place, trainer.mesh), first)
    try:
        for step in range(first, schedule.epochs * schedule.steps_per_epoch):
            checkpoints.before(step)
            next(tracer)
            batch, input_ready = next(batches), time.perf_counter()
            watcher.add(trainer.step(*batch), input_ready, is_disturbed=checkpoints.is_writing)
            if watcher.failure:
                raise watcher.failure
            epoch, steps_over = divmod(step + 1, schedule.steps_per_epoch)
            if task.evaluation and not steps_over and schedule.evaluates_after(epoch):
                watcher.catch_up()
                accuracy = _evaluate(task, trainer, loader, epoch, step + 1)
                if task.is_met_by(accuracy):
                    return True
                watcher.resume()
        watcher.catch_up()
        return task.target is None
    finally:
        tracer.close()


def _evaluate(task: Task, trainer: Trainer, loader: Loader, epoch: int, step: int) -> float:
    assert task.evaluation is not None
    position = task.position(epoch)
    mllog.start("eval_start", **position)
    results = task.evaluation.run(trainer.state.variables, loader)
    accuracy = results.pop("accuracy")
    mllog.event("eval_accuracy", accuracy, **position, step=step)
    mllog.event("eval_stats", results, **position, step=step)
    mllog.end("eval_stop", **position)
    return accuracy


def _tracing(request: Request, watcher: Watcher) -> Generator[int, None, None]:
    """Advanced before each step."""
    if request.trace_folder:
        yield from range(_STEPS_BEFORE_TRACE)
        watcher.catch_up()
        with jax.profiler.trace(request.trace_folder):
            watcher.resume()
            yield from range(request.trace_steps)
            watcher.catch_up()
        watcher.resume()
    yield from count()
