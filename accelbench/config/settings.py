"""The engine's flags for each run. Benchmarks and providers declare theirs in their own modules."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from accelbench.config.checks import check_absolute, check_positive, parse_metadata
from accelbench.config.options import option
from accelbench.config.ssh_address import SshAddress
from accelbench.config.ssh_options import SshOptions
from accelbench.errors import Substatus

_CLOUDS_OF_PKB = (
    *(
        "Azure",
        "AliCloud",
        "CloudStack",
        "DigitalOcean",
        "Docker",
        "IBMCloud",
    ),
    *("Mesos", "OCI", "OpenStack", "ProfitBricks", "Rackspace"),
)
MAX_MACHINES = 1024
SNAPSHOT = "snapshot:"
SNAPSHOT_MOUNTS = "/mnt/datasets"

IP_ADDRESSES = ("INTERNAL", "EXTERNAL", "BOTH", "REACHABLE")
_NEVER_RETRIED = (Substatus.PROCESS_KILLED, Substatus.UNCATEGORIZED, Substatus.INVALID_VALUE)
_RETRIED = tuple(str(each) for each in Substatus if each not in _NEVER_RETRIED)
LONGEST_RUN_MINUTES = 120 * 24 * 60


def cloud_names() -> tuple[str, ...]:
    """Every name that a config may hold. Static hosts are listed, and not asked for by name."""
    from accelbench import registry  # --version does without it.

    installed = (name for name in registry.names(registry.PROVIDERS) if name != "Static")
    return (*installed, *_CLOUDS_OF_PKB)


def _check_named(program: str) -> None:
    if not program.strip():  # As from a variable that is not set.
        raise ValueError("is empty.")


def _check_version(version: str) -> None:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)*", version):
        raise ValueError(f"expected a version such as 580, got '{version}'.")


@dataclass(frozen=True)
class Machines:
    """Flags that choose machines. One that is set beats the matching key in every group."""

    cloud: str = option("GCP", "Where machines come from. Local is this one.", choices=cloud_names)
    num_vms: int = option(
        1, "The size of each group whose `vm_count` is null.", minimum=1, maximum=MAX_MACHINES
    )
    static_vm_file: str | None = option(None, "A JSON list of your own hosts, reached by SSH.")
    static_vm_tags: tuple[str, ...] = option((), "Uses only the `static_vms` with these tags.")
    install_packages: bool | None = option(None, "Whether benchmarks may install system packages.")
    project: str | None = option(None, "The cloud project.")
    zone: tuple[str, ...] = option((), "Zones, dealt to the machines in turn.", repeatable=True)
    failover_zones: tuple[str, ...] = option(
        (), "Zones to try when those of --zone have no room.", repeatable=True
    )
    capacity_wait_minutes: float = option(
        30, "How long a queued or flex-start request waits in a zone.", minimum=1.5, maximum=120
    )
    placement_group_style: str = option(
        "closest_supported",
        "Several machines are placed close together where their type allows, unless this is none.",
        choices=("closest_supported", "cluster_if_supported", "cluster", "COLLOCATED", "none"),
    )
    fast_network: bool = option(
        True, "Joins several GPU machines by EFA, RDMA or GPUDirect, where their type has it."
    )
    assign_external_ip: bool | None = option(None, "Whether machines get a public address.")
    ip_addresses: str = option(
        "INTERNAL",
        "The addresses over which a module of yours measures between machines.",
        choices=IP_ADDRESSES,
    )
    skip_firewall_rules: bool = option(False, "Leaves the firewall to you.")
    machine_type: str | None = option(None, "The cloud's machine type.")
    os_type: str | None = option(None, "The operating system of a cloud machine.")
    image: str | None = option(None, "The boot image.")
    image_family: str | None = option(None, "Boots the newest image of this family.")
    image_project: str | None = option(None, "The project that holds the image.")
    gpu_type: str | None = option(None, "The GPU to attach, such as t4 or v100.")
    gpu_count: int | None = option(
        None, "GPUs on each machine. Your own machines are checked to have as many.", minimum=0
    )
    boot_disk_size: int | None = option(None, "In GB.", minimum=1)
    data_disk_type: str | None = option(None, "The type of the scratch disks.")
    data_disk_size: int | None = option(None, "The size of the scratch disks, in GB.", minimum=1)
    scratch_dir: str | None = option(None, "Where a cloud machine mounts its scratch disk.")
    tpu_type: str | None = option(None, "The TPU, such as v5litepod-4.")
    tpu_topology: str | None = option(None, "The TPU slice's shape, such as 2x4.")
    tpu_tf_version: str | None = option(None, "The TPU's runtime version.")
    tpu_zone: str | None = option(None, "The TPU's zone.")
    tpu_name: str | None = option(None, "The TPU's name.")


@dataclass(frozen=True)
class Lifecycle:
    """Flags for how much is run, and for what happens after a failure."""

    run_stage_iterations: int = option(1, "Calls Run this many times.", minimum=1)
    run_stage_time: float = option(0, "Calls Run again until this many seconds are up.", minimum=0)
    run_stage_retries: int = option(0, "Failed calls of Run in a row to put up with.", minimum=0)
    retries: int = option(0, "Repeats a run that failed for a passing reason.", minimum=0)
    check_machines: bool = option(
        False, "First tests each accelerator and link. With --retries, replaces a bad machine."
    )
    retry_delay_seconds: float = option(0, "The wait before a retry.", minimum=0, maximum=86400)
    retry_substatuses: tuple[str, ...] = option(
        _RETRIED, "The failures that --retries applies to.", choices=_RETRIED, repeatable=True
    )
    timeout_minutes: float | None = option(
        None,
        "Stops a run that takes longer, and tears it down. Default: from the plan, if rented.",
        maximum=LONGEST_RUN_MINUTES,
        check=check_positive,
    )
    allow_no_deadline: bool = option(
        False, "Accepts machines that nothing deletes if this process dies, but for pkb sweep."
    )
    always_teardown_on_exception: bool = option(
        False, "Tears down after a failure even if --run_stage leaves teardown out."
    )

    def minutes_of_runs(self, each: float) -> float:
        """Of all the calls of Run, given those of one."""
        return each * self.run_stage_iterations + self.run_stage_time / 60


@dataclass(frozen=True)
class Software:
    """Flags for the workload, and for what is installed to run it."""

    scale: str | None = option(
        None,
        "The workload's size. Default: mini on CPUs, else full if data is given, else short.",
        choices=("mini", "short", "full"),
    )
    cpu_stand_in: bool = option(
        False, "For tests: CPU devices stand in for the accelerators, and the samples say so."
    )
    container_image: str | None = option(
        None, "An image that the workload runs in. On Slurm, also the path of a .sqsh file."
    )
    container_base_image: str = option(
        "python:3.12-slim-bookworm", "What the workload's image is built on."
    )
    workload_python: str | None = option(
        None,
        "A Python on the machines that runs the workload as it is. Nothing is installed.",
        check=_check_named,
    )
    workload_wheels: str | None = option(
        None, "A folder of wheels on this machine, for machines that reach no package index."
    )
    nvidia_driver_version: str | None = option(
        None,
        "The branch to install if there is no driver. Default: 580.",
        check=_check_version,
    )
    nvidia_driver_force_install: bool = option(False, "Installs a driver even if one works.")
    cuda_toolkit_version: str = option(
        "12.9", "What vm.Install('cuda_toolkit') installs. None or empty installs only the driver."
    )

    @property
    def uses_our_pins(self) -> bool:
        """Otherwise the user's Python or image brings the workload's packages."""
        return not (self.workload_python or self.container_image)


def _check_clocks(speeds: Sequence[int]) -> None:
    if len(speeds) > 2:
        raise ValueError("expected MEMORY,GRAPHICS or only GRAPHICS, in MHz.")


def _check_period(seconds: float) -> None:
    if 0 < seconds < 0.1:
        raise ValueError(f"must be 0, or at least 0.1, got {seconds:g}.")


@dataclass(frozen=True)
class Gpus:
    """Flags for checking, setting and watching accelerators. Settings are put back afterwards."""

    PREFIX = "gpu_"

    health_check: str | None = option(
        None,
        "What a sick, missing or busy GPU does. Default: fail, but for your own benchmarks a busy "
        "one only warns.",
        choices=("fail", "warn", "off"),
    )
    persistence_mode: bool | None = option(
        None, "Keeps the driver loaded, or not.", name="nvidia_driver_persistence_mode"
    )
    clock_speeds: tuple[int, ...] = option(
        (), "Locks the clocks: MEMORY,GRAPHICS or GRAPHICS, in MHz.", minimum=1, check=_check_clocks
    )
    power_limit: float | None = option(None, "For each GPU, in watts.", minimum=1)
    telemetry_seconds: float = option(
        2,
        "The time between readings of GPUs and TPUs. 0 takes none.",
        name="telemetry_seconds",
        minimum=0,
        check=_check_period,
    )

    @property
    def changes_settings(self) -> bool:
        return bool(self.clock_speeds or self.power_limit or self.persistence_mode is not None)


@dataclass(frozen=True)
class Data:
    """Flags for data. A location is gs://, s3://, https://, a folder, vm:PATH or snapshot:NAME."""

    root: str | None = option(
        None,
        "Where data is staged on the machines. Default: /data if rented, or else a lasting folder.",
        name="data_root",
        check=check_absolute,
    )
    bucket: str | None = option(
        None,
        "Holds BENCHMARK/FILE for each file in a module's BENCHMARK_DATA.",
        name="gcp_preprovisioned_data_bucket",
    )
    aws_bucket: str | None = option(
        None,
        "The same in S3. If both are given, this one is for machines on AWS.",
        name="aws_preprovisioned_data_bucket",
    )

    def preprovisioned_for(self, schemes: Collection[str | None]) -> str | None:
        """The bucket, with its scheme, for machines whose own clouds have those schemes."""
        if self.aws_bucket and ("s3" in schemes or not self.bucket):
            return f"s3://{self.aws_bucket.removeprefix('s3://').rstrip('/')}"
        return self.bucket and f"gs://{self.bucket.removeprefix('gs://').rstrip('/')}"

    @staticmethod
    def in_names(dataset: str) -> str:
        """For snapshots and disks, whose names may hold no underscore."""
        return dataset.replace("_", "-")


@dataclass(frozen=True)
class Reporting:
    """Flags for the labels of samples, and for the samples that the engine adds."""

    metadata: tuple[str, ...] = option(
        (),
        "key:value labels for every sample. They beat all others.",
        check=parse_metadata,
        repeatable=True,
    )
    hourly_price_usd: float | None = option(
        None,
        "What an hour of each machine costs, if it is not rented: Local, your own hosts, "
        "Slurm's nodes and pods. Also with `pkb compare`.",
        check=check_positive,
    )
    owner: str | None = option(None, "The samples' owner. Default: your login name.")
    official: bool = option(False, "The samples' `official` field.")
    product_name: str = option("PerfKitBenchmarker", "The samples' `product_name` field.")
    throw_on_metadata_conflict: bool = option(
        True, "Fails a run whose own labels contradict those of its machines."
    )
    hostname_metadata: bool = option(False, "Adds the label `hostnames`.")
    timing_measurements: tuple[str, ...] = option(
        ("end_to_end_runtime",),
        "Samples that time the run or its stages.",
        choices=("none", "end_to_end_runtime", "runtimes", "timestamps"),
    )
    create_failed_run_samples: bool = option(
        False, "Adds `Run Failed` to a failed run that has no other samples, too."
    )
    create_started_run_sample: bool = option(False, "Adds `Run Started`.")
    record_lscpu: bool = option(True, "Adds an `lscpu` sample for each machine.")
    record_proccpu: bool = option(True, "Adds `proccpu` and `proccpu_mapping`.")
    record_cpu_vuln: bool = option(True, "Adds `cpu_vuln`.")
    record_gcc: bool = option(True, "Adds `gcc_version`.")
    record_glibc: bool = option(True, "Adds `glibc_version`.")


@dataclass(frozen=True)
class Ssh:
    """Flags for reaching machines."""

    PREFIX = "ssh_"

    jump_host: str | None = option(
        None, "[user@]host[:port] to connect through, as in ssh -J.", check=SshAddress.parse_chain
    )
    options: tuple[str, ...] = option(
        (), "Options for ssh: -o, -J, -F, -i, -l, -p, -c, -m, -4, -6, -C.", check=SshOptions.parse
    )
    private_key: str | None = option(None, "The key for hosts that name none.")
    known_hosts: str | None = option(
        None, "The file of pinned host keys. Default: accelbench/known_hosts in XDG_STATE_HOME."
    )
    via_internal_ip: bool = option(False, "Connects to each machine's internal address.")
    connect_timeout: float = option(
        5, "Seconds for one try to connect.", maximum=3600, check=check_positive
    )
    retries: int = option(10, "Tries to connect again before a command.", minimum=1)
    server_alive_interval: float = option(
        5, "Seconds between a machine's heartbeats.", maximum=3600, check=check_positive
    )
    server_alive_count_max: int = option(
        12, "Missed heartbeats after which the connection is lost.", minimum=1, maximum=10_000
    )
    outage_seconds: float = option(
        1200,
        "Seconds that a detached job or a reboot waits for its machine to come back.",
        name="default_timeout",
        minimum=1,
    )


RUN_SETTINGS = (Machines, Lifecycle, Software, Gpus, Data, Reporting, Ssh)
