"""The image that a run's pods are made from, which has to be known before there are any."""

import contextlib
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

import yaml

from accelbench import errors
from accelbench.config import text_files
from accelbench.config.specs import MachineSpec, RunSpec

_named = ContextVar[list[str] | None]("named_images", default=None)


def settled(run: RunSpec, check: Callable[[RunSpec], None]) -> RunSpec:
    """The run, with the image in each pod's `vm_spec`. `check` is its benchmark's."""
    if not any(machine.abilities.is_pod for machine in run.machines):
        return run
    first = run.software.container_image or _named_by(check, run)

    def with_image(machine: MachineSpec) -> MachineSpec:
        if not machine.abilities.is_pod:
            return machine
        image = first or machine.vm_spec.image or _base(run, machine)
        return replace(machine, vm_spec=replace(machine.vm_spec, image=image))

    groups = {
        name: replace(group, machines=tuple(map(with_image, group.machines)))
        for name, group in run.vm_groups.items()
    }
    return replace(run, vm_groups=groups)


def require(machine: MachineSpec, source: str, image: str) -> None:
    """Is told of each image that a benchmark's check asks for."""
    if (named := _named.get()) is not None:
        named.append(image)
    elif machine.vm_spec.image not in (None, image):
        raise errors.Config.InvalidValue(
            f"{source} needs both {machine.vm_spec.image} and {image}, and a pod runs one image."
        )


def default() -> str:
    return str(_table()["default"])


def _named_by(check: Callable[[RunSpec], None], run: RunSpec) -> str | None:
    """Hears the check out in silence. The run's real check says what is wrong with it."""
    named: list[str] = []
    token, level = _named.set(named), logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.suppress(errors.Error):
            check(run)
    finally:
        logging.disable(level)
        _named.reset(token)
    return next(iter(named), None)


def _base(run: RunSpec, machine: MachineSpec) -> str:
    """For a benchmark that names none."""
    if "container_base_image" in run.flags:
        return run.software.container_base_image
    by_gpu = _table()["benchmarks"].get(run.name, {})
    model = machine.gpus.model if machine.gpus else machine.vm_spec.gpu_type
    return str(by_gpu.get(model) or by_gpu.get("default") or default())


@cache
def _table() -> dict[str, Any]:
    return dict(yaml.safe_load(text_files.read(text_files.SHIPPED_CONFIGS / "pod_images.yaml")))
