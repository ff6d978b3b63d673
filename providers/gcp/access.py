"""The way in to a run's machines: who may connect, and IAP."""

import shlex

from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.providers import ssh_access
from accelbench.providers.gcp.options import Options

USER = "perfkit"
IAP_RANGE = "35.235.240.0/20"


def way_in(run: RunSpec, spec: MachineSpec) -> str:
    """external, internal or iap."""
    if build(Options, run.flags).use_iap:
        return "iap"
    return "internal" if ssh_access.is_internal(run, spec) else "external"


def source_ranges(run: RunSpec, spec: MachineSpec, *, is_dry_run: bool = False) -> list[str]:
    options, way = build(Options, run.flags), way_in(run, spec)
    if options.ssh_source_ranges or way == "iap":
        return [*options.ssh_source_ranges, *([IAP_RANGE] if way == "iap" else [])]
    asked = options.address_echo_url, options.api_endpoint
    return ssh_access.source_ranges(
        run, spec, *asked, flag="--gcp_ssh_source_ranges", is_dry_run=is_dry_run
    )


def iap_command(options: Options, instance: str, project: str, zone: str) -> str:
    tunnel = [options.gcloud_path, "compute", "start-iap-tunnel", instance, "22"]
    return shlex.join([*tunnel, "--listen-on-stdin", f"--project={project}", f"--zone={zone}"])
