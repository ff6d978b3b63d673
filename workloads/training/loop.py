"""The training loop of every model and scale, timed by MLPerf's rules."""

import time
from collections.abc import Generator
from functools import partial
from itertools import count

import jax
from jax.experimental import multihost_utils

from . import devices, mllog
from .inputs.loader import Loader
from .request import Request
from .task import Task
from .trainer import Trainer, place
from .watcher import Watcher

_STEPS_BEFORE_TRACE = 5


def train(task: Task, request: Request) -> bool:
    """Returns whether it met its target, or had none."""
    host, hosts = jax.process_index(), jax.process_count()
    with Loader(task.dataset, host, hosts, request.input_workers) as loader:
        started = time.perf_counter()
        trainer = Trainer(task, request.seed)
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
        trainer.initialize()
        mllog.event("parameter_count", trainer.parameter_count)
        mllog.end("init_stop")

        mllog.start("run_start")
        mllog.event("train_samples", len(task.dataset.train_keys))
        mllog.event("eval_samples", len(task.dataset.eval_keys))
        watcher, is_met = Watcher(task), False
        try:
            is_met = _run_epochs(task, request, trainer, loader, watcher)
        finally:
            mllog.end("run_stop", status="success" if is_met else "aborted")
        facts |= watcher.summary()
        # One starved host holds up all, and to the others its steps only look slow.
        facts["input_wait"] = float(multihost_utils.process_allgather(facts["input_wait"]).max())
        peak = devices.peak_memory_bytes()
        mllog.event("performance", input_workers=loader.workers, peak_memory=peak, **facts)
    return is_met


def _run_epochs(
    task: Task, request: Request, trainer: Trainer, loader: Loader, watcher: Watcher
) -> bool:
    schedule, tracer = task.schedule, _tracing(request, watcher)
    batches = loader.training(task.batch_size, request.seed, partial(place, trainer.mesh))
    try:
        for epoch in range(1, schedule.epochs + 1):
            for _ in range(schedule.steps_per_epoch):
                next(tracer)
                batch, input_ready = next(batches), time.perf_counter()
                watcher.add(trainer.step(*batch), input_ready)
                if watcher.failure:
                    raise watcher.failure
            if task.evaluation and schedule.evaluates_after(epoch):
                _catch_up(watcher)
                accuracy = _evaluate(task, trainer, loader, epoch)
                if task.is_met_by(accuracy):
                    return True
                watcher.resume()
        _catch_up(watcher)
        return task.target is None
    finally:
        tracer.close()


def _catch_up(watcher: Watcher) -> None:
    watcher.catch_up()
    if watcher.failure:
        raise watcher.failure


def _evaluate(task: Task, trainer: Trainer, loader: Loader, epoch: int) -> float:
    assert task.evaluation is not None
    position, step = task.position(epoch), epoch * task.schedule.steps_per_epoch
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
