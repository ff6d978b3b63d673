"""Where machines come from. A provider is imported only when a run needs it."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from accelbench import errors, registry
from accelbench.config.abilities import Abilities
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.providers.base import Allocator, Cloud, HostProvider, Provider


@cache
def for_cloud(cloud: str) -> Provider:
    if not (entry := registry.find(registry.PROVIDERS, cloud)):
        raise errors.Config.InvalidValue(
            f"accelbench cannot make machines on {cloud}. Use --cloud=GCP, AWS, Kubernetes or "
            "Slurm, --cloud=Local for this machine, or your own hosts with static_vms or "
            "--static_vm_file."
        )
    with entry.blamed():
        provider = entry.load()()
        if not isinstance(provider, Provider):
            raise TypeError("it does not derive from accelbench.providers.base.Provider")
    return provider


@cache
def abilities_of(cloud: str) -> Abilities:
    """Preflight refuses a run whose provider is missing or broken. A night still has the others."""
    try:
        provider = for_cloud(cloud)
    except errors.BadInput:
        return Abilities(keeps_leftovers=False)
    return replace(
        provider.abilities,
        is_allocated=isinstance(provider, Allocator),
        is_rented=isinstance(provider, Cloud),
        keeps_leftovers=isinstance(provider, HostProvider),
    )


def bills(cloud: str) -> bool:
    return abilities_of(cloud).is_rented


def allocator(cloud: str) -> Allocator:
    if not isinstance(provider := for_cloud(cloud), Allocator):
        raise errors.Config.InvalidValue(f"--cloud={cloud} rents no machines.")
    return provider


def host_provider(cloud: str) -> HostProvider:
    if not isinstance(provider := for_cloud(cloud), HostProvider):
        raise errors.Config.InvalidValue(f"The machines of --cloud={cloud} do not outlast a run.")
    return provider


def billing(cloud: str) -> Cloud:
    if not isinstance(provider := for_cloud(cloud), Cloud):
        raise errors.Config.InvalidValue(f"--cloud={cloud} rents no machines.")
    return provider


def account_flags(cloud: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the flags that say which account is meant."""
    names = allocator(cloud).account_flags
    return {name: flags[name] for name in names if flags.get(name) is not None}


def with_hardware(run: RunSpec) -> RunSpec:
    """Has the clouds fill in GPUs and vCPUs, so that no benchmark reads machine types."""

    def filled(spec: MachineSpec) -> MachineSpec:
        if spec.abilities.is_allocated:
            with contextlib.suppress(errors.BadInput):  # `validate` says best what is wrong.
                return for_cloud(spec.cloud).with_hardware(run, spec)
        return spec

    groups = {
        name: replace(group, machines=tuple(map(filled, group.machines)))
        for name, group in run.vm_groups.items()
    }
    return replace(run, vm_groups=groups)
