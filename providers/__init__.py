"""Where machines come from. A provider is imported only when a run needs it."""

import contextlib
import importlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from accelbench import errors
from accelbench.config.settings import LOCAL, SLURM, STATIC
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.providers.base import Allocator, Cloud, HostProvider, Provider

_CLASSES = {
    LOCAL: "local.LocalProvider",
    STATIC: "static.StaticProvider",
    SLURM: "slurm.provider.SlurmProvider",
    "GCP": "gcp.provider.GcpProvider",
    "AWS": "aws.provider.AwsProvider",
}
CLOUDS = ("GCP", "AWS")
"""Those that bill."""
ALLOCATORS = (*CLOUDS, SLURM)
"""Those whose machines have to be given back."""
HOSTS = (LOCAL, STATIC)
"""Those whose machines outlast a run."""
FLAG_MODULES = {
    "gc": f"{__name__}.gcp.options",
    "aws": f"{__name__}.aws.options",
    "slurm": f"{__name__}.slurm.options",
}
"""Where each provider declares its `Options`, by how most of their names begin."""


@cache
def for_cloud(cloud: str) -> Provider:
    if cloud not in _CLASSES:
        raise errors.Config.InvalidValue(
            f"accelbench cannot make machines on {cloud}. Use --cloud=GCP, AWS or Slurm, "
            "--cloud=Local for this machine, or your own hosts with static_vms or --static_vm_file."
        )
    module, _, name = _CLASSES[cloud].rpartition(".")
    provider: Provider = getattr(importlib.import_module(f"{__name__}.{module}"), name)()
    return provider


def allocator(cloud: str) -> Allocator:
    provider = for_cloud(cloud)
    if not isinstance(provider, Allocator):
        raise errors.Config.InvalidValue(f"--cloud={cloud} rents no machines.")
    return provider


def host_provider(cloud: str) -> HostProvider:
    provider = for_cloud(cloud)
    if not isinstance(provider, HostProvider):
        raise errors.Config.InvalidValue(f"The machines of --cloud={cloud} do not outlast a run.")
    return provider


def billing(cloud: str) -> Cloud:
    provider = for_cloud(cloud)
    if not isinstance(provider, Cloud):
        raise errors.Config.InvalidValue(f"--cloud={cloud} rents no machines.")
    return provider


def account_flags(cloud: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the flags that say which account is meant."""
    names = allocator(cloud).account_flags
    return {name: flags[name] for name in names if flags.get(name) is not None}


def with_hardware(run: RunSpec) -> RunSpec:
    """Has the clouds fill in GPUs and vCPUs, so that no benchmark reads machine types."""

    def filled(spec: MachineSpec) -> MachineSpec:
        if spec.cloud in CLOUDS:
            with contextlib.suppress(errors.BadInput):  # `validate` says best what is wrong.
                cloud = billing(spec.cloud)
                return replace(spec, gpus=cloud.gpus_of(run, spec), vcpus=cloud.vcpus_of(run, spec))
        return spec

    groups = {
        name: replace(group, machines=tuple(map(filled, group.machines)))
        for name, group in run.vm_groups.items()
    }
    return replace(run, vm_groups=groups)
