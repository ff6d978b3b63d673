"""What a machine says about itself, gathered in one round trip."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_PROBES = {
    "hostname": "uname -n",
    "kernel_name": "uname -s",
    "kernel_release": "uname -r",
    "cpu_arch": "uname -m",
    "num_cpus": "env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc || getconf _NPROCESSORS_ONLN",
    "user_id": "id -u",
    "os_release": "cat /etc/os-release",
    "meminfo": "cat /proc/meminfo",
    "cpuinfo": "cat /proc/cpuinfo",
    "lscpu": "lscpu",
    "vulnerabilities": "cd /sys/devices/system/cpu/vulnerabilities && grep . *",
    "gcc": "gcc -dumpfullversion -dumpversion",
    "glibc": "getconf GNU_LIBC_VERSION",
    "pci": "cd /sys/bus/pci/devices && "
    "grep -HE '^(0x|DRIVER=)' */{vendor,device,subsystem_device,class,uevent}",
    "device_files": "ls -d /dev/{nvidia[0-9]*,accel[0-9]*,accel/*,vfio/[0-9]*,kfd,neuron*}",
    "nvidia_smi": "type -P nvidia-smi /usr/lib/wsl/lib/nvidia-smi",
    "container": "ls -d /.dockerenv /run/.containerenv /run/systemd/container /.singularity.d; "
    'echo "${KUBERNETES_SERVICE_HOST-}${ACCELBENCH_IMAGE_FOLDER-}"',
    "battery": "ls -d /sys/class/power_supply/BAT*",
}
PROBE_SCRIPT = "export LC_ALL=C; exec 2>/dev/null\n" + "".join(
    f"{probe}; printf '\\0'\n" for probe in _PROBES.values()
)


def key_values(text: str, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, found, value in pairs if found}


@dataclass(frozen=True)
class LsCpu:
    data: dict[str, str]

    @property
    def socket_count(self) -> int:
        return self._count("Socket(s)", "Cluster(s)")

    @property
    def cores_per_socket(self) -> int:
        return self._count("Core(s) per socket", "Core(s) per cluster")

    @property
    def threads_per_core(self) -> int:
        return self._count("Thread(s) per core")

    @property
    def numa_node_count(self) -> int:
        return int(self.data.get("NUMA node(s)", 1))  # The line is absent on a kernel without NUMA.

    def _count(self, *keys: str) -> int:
        for key in keys:
            if self.data.get(key, "").isdigit():
                return int(self.data[key])
        raise ValueError(f"lscpu does not report {keys[0]} on this machine")


class PciDevice(NamedTuple):
    vendor: int
    device: int
    subsystem_device: int
    class_code: int
    """Its class and subclass, such as 0x0302 for a 3D controller."""
    driver: str | None


def parse_pci(text: str) -> tuple[PciDevice, ...]:
    """From lines such as `0000:00:04.0/vendor:0x10de`. An id that is not given is 0xFFFF."""
    slots: dict[str, dict[str, str]] = {}
    for slot, name, value in re.findall(r"(?m)^(.+)/(\w+):(0x[0-9a-f]+|DRIVER=.+)$", text):
        slots.setdefault(slot, {})[name] = value

    def device(files: dict[str, str]) -> PciDevice:
        names = ("vendor", "device", "subsystem_device", "class")
        vendor, model, subsystem, kind = (int(files.get(name, "ffff"), 16) for name in names)
        driver = files.get("uevent", "").removeprefix("DRIVER=")
        return PciDevice(vendor, model, subsystem, kind >> 8, driver or None)

    return tuple(map(device, slots.values()))


@dataclass(frozen=True)
class System:
    hostname: str
    kernel_name: str
    kernel_release: str
    cpu_arch: str
    num_cpus: int
    is_root: bool
    os_type: str
    """In PKB's spelling, such as ubuntu2404 or debian12."""
    os_info: str
    total_memory_kb: int | None
    lscpu: LsCpu
    processors: tuple[dict[str, str], ...]
    vulnerabilities: dict[str, str]
    gcc_version: str
    glibc_version: str
    pci_devices: tuple[PciDevice, ...]
    """In a container, these are the host's."""
    device_files: tuple[str, ...]
    """Those of accelerators."""
    nvidia_smi: str | None
    """Its path. That of WSL counts even if it is not on the PATH."""
    is_container: bool
    has_battery: bool

    @classmethod
    def parse(cls, probe_output: str) -> "System":
        found = dict(zip(_PROBES, map(str.strip, probe_output.split("\0")), strict=False))
        release = {k: v.strip("\"'") for k, v in key_values(found["os_release"], "=").items()}
        name = release.get("ID", found["kernel_name"].lower())
        version = release.get("VERSION_ID", "")
        memory = re.search(r"MemTotal:\s+(\d+)", found["meminfo"])
        processors = map(key_values, found["cpuinfo"].split("\n\n"))
        return cls(
            hostname=found["hostname"],
            kernel_name=found["kernel_name"],
            kernel_release=found["kernel_release"],
            cpu_arch=found["cpu_arch"],
            num_cpus=int(found["num_cpus"]),
            is_root=found["user_id"] == "0",
            os_type=name
            + (version.replace(".", "") if name == "ubuntu" else version.split(".")[0]),
            os_info=release.get("PRETTY_NAME", found["kernel_name"]),
            total_memory_kb=int(memory[1]) if memory else None,
            lscpu=LsCpu(key_values(found["lscpu"])),
            processors=tuple(block for block in processors if "processor" in block),
            vulnerabilities=key_values(found["vulnerabilities"]),
            gcc_version=found["gcc"],
            glibc_version=found["glibc"].removeprefix("glibc "),
            pci_devices=parse_pci(found["pci"]),
            device_files=tuple(found["device_files"].split()),
            nvidia_smi=found["nvidia_smi"].partition("\n")[0] or None,
            is_container=bool(found["container"]),
            has_battery=bool(found["battery"]),
        )
