"""This machine, with no SSH, no sudo and no system changes. Each `Vm` is a folder of the run."""

import getpass
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.config.abilities import Abilities
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.providers.base import HostProvider, Machine, Order, Slot
from accelbench.providers.controller import SUFFIX, LocalRoute
from accelbench.remote.agent import copying
from accelbench.remote.transport import Route, Timeouts, Transport


class LocalProvider(HostProvider):
    abilities = Abilities(may_use_root=False, is_controller=True, is_shared=True)

    def validate(self, run: RunSpec) -> None:
        if any(each.tpu and each.abilities.is_controller for each in run.machines):
            raise errors.Config.InvalidValue("--cloud=Local cannot make a TPU. Use --cloud=GCP.")

    def check(self, runs: Sequence[RunSpec]) -> None:
        if not shutil.which("bash"):
            raise errors.Setup.MissingExecutableError("--cloud=Local needs bash on the PATH.")

    def describe(self, order: Order, slot: Slot) -> list[Machine]:
        (_root(order, slot.name) / "work").mkdir(parents=True, exist_ok=True)
        return [Machine(slot.name, "127.0.0.1", "127.0.0.1", getpass.getuser())]

    def transport(self, order: Order, machine: Machine) -> Transport:
        route = LocalRoute(_root(order, machine.name) / "work")
        return Transport(route, self.folder(order, machine.name), Timeouts())

    def route(self, run: RunSpec, spec: MachineSpec) -> Route:
        return LocalRoute(Path("/"))

    def folder(self, order: Order, name: str) -> str:
        """With the attempt's id, as its processes are known by it, and a run's name may return."""
        root = _root(order, name)
        plain = root / "run"  # Where a run that the first release provisioned has it.
        return str(plain if plain.exists() else root / f"run-{order.run_id[-12:]}")

    def keep_route(self, route: Route) -> dict[str, Any]:
        return {"hostname": os.uname().nodename}

    def restore_route(self, kept: Mapping[str, Any]) -> Route:
        if kept["hostname"] != os.uname().nodename:  # They share a home.
            raise errors.VirtualMachine.UnreachableError(
                f"It ran with --cloud=Local on {kept['hostname']}. Sweep there."
            )
        return LocalRoute(Path("/"))

    def release_folder(self, folder: str) -> None:
        root = Path(folder).parent
        if root.suffix == SUFFIX and root.exists() and not any(root.glob("run*")):
            copying.remove_tree(str(root))

    def release(self, order: Order) -> None:
        for slot in order.slots:
            if _root(order, slot.name).exists():
                copying.remove_tree(str(_root(order, slot.name)))


def _root(order: Order, name: str) -> Path:
    return order.folder / f"{name}{SUFFIX}"
