"""What the machines of a run are, as PKB's labels and samples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelbench.config.settings import Reporting
from accelbench.config.specs import RunSpec
from accelbench.remote.system import System
from accelbench.remote.vm import Vm
from accelbench.sample import Sample

_VERDICTS = {
    "Not affected": ("notaffecteds", None),
    "Mitigation": ("mitigations", "mitigation"),
    "Vulnerable": ("vulnerabilities", "vulnerability"),
    "": ("unknowns", "unknown"),
}


def labels(groups: Mapping[str, Sequence[Vm]], run: RunSpec) -> dict[str, Any]:
    """A group is described by its first machine. Groups but `default` prefix their name.

    If that one did not answer, the first that did stands for it.
    """
    found: dict[str, Any] = {}
    # A TPU that took the place of the default group is labelled as that would have been.
    main = "default" if "default" in groups else next(iter(run.tpu_groups), None)
    for name, vms in groups.items():
        if vms:
            prefix = "" if name == main else f"{name}_"
            first = next((vm for vm in vms if vm.is_probed), vms[0])
            facts = {**_machine_labels(first), "vm_count": len(vms), "vm_names": _names(vms)}
            found |= {prefix + key: value for key, value in facts.items() if value is not None}
    everyone = [vm for vms in groups.values() for vm in vms]
    if everyone:
        found["vm_names"] = _names(everyone)
    if run.reporting.hostname_metadata:
        found["hostnames"] = ",".join(vm.hostname for vm in everyone if vm.is_probed)
    return found


def _names(vms: Sequence[Vm]) -> str:
    return ",".join(vm.name for vm in vms)


def _machine_labels(vm: Vm) -> dict[str, Any]:
    found: dict[str, Any] = {
        "cloud": vm.cloud,
        "zone": vm.zone,
        "machine_type": vm.machine_type,
        "image": vm.image,
        **vm.labels,
    }
    if vm.declared_disks:
        found["data_disk_count"] = len(vm.declared_disks)
        found["data_disk_0_mount_point"] = vm.declared_disks[0].mount_point
    if vm.is_probed:
        keys = ("os_type", "os_info", "kernel_release", "cpu_arch", "num_cpus", "total_memory_kb")
        found |= {key: getattr(vm.system, key) for key in keys}
        found["cpu_model"] = vm.system.lscpu.data.get("Model name")
    return found


def samples(groups: Mapping[str, Sequence[Vm]], flags: Reporting) -> Iterator[Sample]:
    """These carry labels and measure nothing. Their value is 0, as in PKB."""
    for group, vms in groups.items():
        for vm in filter(lambda vm: vm.is_probed, vms):
            system = vm.system
            candidates = (
                (flags.record_lscpu, "lscpu", system.lscpu.data),
                (flags.record_proccpu, "proccpu", _shared_by_processors(system)),
                (flags.record_proccpu, "proccpu_mapping", _processor_places(system)),
                (flags.record_cpu_vuln, "cpu_vuln", _vulnerabilities(system)),
                (flags.record_gcc, "gcc_version", _version(system.gcc_version)),
                (flags.record_glibc, "glibc_version", _version(system.glibc_version)),
            )
            for is_wanted, metric, facts in candidates:
                if is_wanted and facts:
                    yield Sample(metric, 0, "", {**facts, "vm_group": group, "name": vm.name})


def _version(version: str) -> dict[str, str]:
    return {"versioninfo": version} if version else {}


def _shared_by_processors(system: System) -> dict[str, str]:
    first, *others = system.processors or ({},)
    return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}


def _processor_places(system: System) -> dict[str, str]:
    keys = ("apicid", "core id", "physical id")
    return {
        f"proc_{each['processor']}": ";".join(f"{key}={each[key]}" for key in keys if key in each)
        for each in system.processors
    }


def _vulnerabilities(system: System) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, text in sorted(system.vulnerabilities.items()):
        verdict = next(verdict for verdict in _VERDICTS if verdict in text)
        list_key, prefix = _VERDICTS[verdict]
        found[list_key] = f"{found[list_key]},{name}" if list_key in found else name
        if prefix:
            found[f"{prefix}_{name}"] = text.removeprefix(f"{verdict}: ")
    return found
