"""The system description of an MLPerf submission. What the machine cannot tell is left empty."""

import re
from collections.abc import Sequence

from accelbench.mlperf.training import TrainingRun
from accelbench.packages.devices import accelerators_of
from accelbench.remote.vm import Vm

_LEFT_TO_THE_SUBMITTER = (
    *("host_processor_interconnect", "host_networking_topology", "host_memory_configuration"),
    *("accelerator_host_interconnect", "accelerator_frequency", "accelerator_on-chip_memories"),
    *("accelerator_memory_configuration", "accelerator_interconnect", "cooling", "sw_notes"),
)
_SOFTWARE = ("nvidia_driver_version", "docker_version", "container_image")


def describe(vms: Sequence[Vm], run: TrainingRun) -> dict[str, str]:
    vm, found = vms[0], run.value("environment")
    environment = found if isinstance(found, dict) else {}
    cpu, labels = vm.system.lscpu.data, vm.labels
    chips = None if vm.software.cpu_stand_in else accelerators_of(vm)
    machine = vm.machine_type or (f"{chips.count}x_{chips.model}" if chips else "cpu")
    free = vm.RemoteCommand(["df", "--output=fstype,size", "-BG", vm.GetScratchDir()])[0].split()
    software = {**{name: labels.get(name) for name in _SOFTWARE}, **environment}
    facts = {
        "submitter": _file_name(run.value("submission_org") or "accelbench"),
        "division": run.value("submission_division"),
        "status": "Available cloud" if vm.abilities.is_rented else "Available on-premise",
        "system_name": _file_name(f"{vm.cloud}_{machine}_n{len(vms)}"),
        "number_of_nodes": len(vms),
        "host_processors_per_node": cpu.get("Socket(s)"),
        "host_processor_model_name": cpu.get("Model name"),
        "host_processor_core_count": cpu.get("Core(s) per socket"),
        "host_processor_vcpu_count": vm.num_cpus,
        "host_processor_frequency": (mhz := cpu.get("CPU max MHz")) and f"{mhz} MHz",
        "host_processor_caches": "; ".join(
            f"{k}: {v}" for k, v in cpu.items() if k[-5:] == "cache"
        ),
        "host_memory_capacity": (kb := vm.total_memory_kb) and f"{kb / 2**20:.0f} GiB",
        "host_storage_type": labels.get("data_disk_0_type") or free[-2],
        "host_storage_capacity": f"{free[-1].removesuffix('G')} GiB",
        "host_networking": labels.get("nic_type"),
        "accelerators_per_node": chips.count if chips else 0,
        "accelerator_model_name": labels.get("gpu_name") or (chips.model if chips else "N/A"),
        "accelerator_memory_capacity": environment.get("device_memory"),
        "accelerator_interconnect_topology": labels.get("tpu_topology"),
        "hw_notes": vm.zone and f"{vm.cloud} {vm.zone}",
        "framework": (jax := environment.get("jax_version")) and f"JAX {jax}",
        "other_software_stack": "; ".join(
            f"{name} {value}"
            for name, value in software.items()
            if value and name.endswith(("_version", "_image"))
        ),
        "operating_system": f"{vm.system.os_info}, kernel {vm.system.kernel_release}",
        **dict.fromkeys(_LEFT_TO_THE_SUBMITTER),
    }
    return {name: "" if value is None else str(value) for name, value in facts.items()}


def _file_name(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", str(text))[:100]
