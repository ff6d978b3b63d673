"""Start-up, commands and many hosts."""

import subprocess
import sys

from tests.driver import ROOT, Pkb
from tests.machines import open_vm
from tests.perf.measure import Program, Row, limit, medians, memory, ratio

LAUNCHER = (sys.executable, ROOT / "pkb.py")


def start_up(lab, folder):
    baseline = Program(sys.executable, "-c", "import absl.flags, yaml")
    flags = ("--version", "--help")
    reference, *ours = medians(15, baseline, *(Program(*LAUNCHER, flag) for flag in flags))
    for flag, seconds in zip(flags, ours, strict=True):
        yield ratio(flag, seconds, reference, at_most=2.5)


def empty_benchmark_on(hosts, folder):
    pkb = Pkb(folder / f"{len(hosts)}-hosts")
    config = pkb.on_hosts(*(host.static_vm() for host in hosts))
    return Program(*LAUNCHER, *pkb.module(), config, f"--temp_dir={pkb.temp_dir}")


def empty_benchmark(lab, folder):
    ours = empty_benchmark_on(lab.start_hosts(1), folder)
    baseline = Program(sys.executable, "-c", "import absl.flags, yaml, paramiko, rich")
    yield ratio("Empty benchmark on one SSH host", *medians(15, ours, baseline), at_most=3)
    yield memory("  its peak memory", ours, under=80)


def yaml_benchmark_on(host, folder, command):
    pkb = Pkb(folder / "yaml")
    metrics = {"speed": {"pattern": r"tokens/s: (\S+)"}, "loss": {"json": "loss"}}
    command += """; echo 'tokens/s: 5'; echo '{"loss": 1}'"""
    file = pkb.write(
        f"{len(command)}.yaml", {"name": "probe", "command": command, "metrics": metrics}
    )
    flags = (f"--benchmark_modules={file}", pkb.on_hosts(host.static_vm()))
    return Program(*LAUNCHER, *flags, f"--temp_dir={pkb.temp_dir}")


def yaml_benchmark(lab, folder):
    [host] = lab.start_hosts(1)
    ours, empty = medians(
        15, yaml_benchmark_on(host, folder, "true"), empty_benchmark_on([host], folder)
    )
    yield limit("What a YAML benchmark adds to the empty one", ours - empty, 0.1)
    for kind, line in (
        ("seldom", "a line of a long log" * 4),
        ("always", "tokens/s: 5" + " ." * 34),
    ):
        small, large = (
            yaml_benchmark_on(
                host, folder, f"yes '{line}' | head -n {megabytes * 12_500}"
            ).peak_mib()
            for megabytes in (100, 1000)
        )
        name = f"  its memory on 1 GB that {kind} matches, beside 100 MB"
        figures = (f"{large:.0f} MiB", f"{small:.0f} MiB", f"{large / small:.2f} x")
        yield Row(name, *figures, "1.1 x", large / small <= 1.1)


def commands(lab, folder):
    [host] = lab.start_hosts(1)
    ssh = ["ssh", "-F", "none", "-i", lab.key, "-S", folder / "control", f"bench@{host.address}"]
    ssh += [f"-oUserKnownHostsFile={folder}/known", "-oStrictHostKeyChecking=accept-new", "-q"]
    subprocess.run([*ssh, "-MNf"], check=True)
    try:
        with open_vm(folder, host.static_vm()) as vm:
            baseline, plain, robust = medians(
                200,
                lambda: subprocess.run([*ssh, "true"], check=True, stdin=subprocess.DEVNULL),
                lambda: vm.RemoteCommand("true"),
                lambda: vm.RobustRemoteCommand("true"),
            )
    finally:
        subprocess.run([*ssh, "-Oexit"], check=True)
    yield ratio("RemoteCommand('true')", plain, baseline, at_most=1 / 3)
    yield ratio("RobustRemoteCommand('true')", robust, baseline, at_most=2)


def many_hosts(lab, folder):
    hosts = lab.start_hosts(64)
    many, few = (empty_benchmark_on(hosts[:count], folder) for count in (64, 8))
    yield ratio("64 hosts beside 8", *medians(3, many, few), at_most=8)
    yield memory("  its peak memory", many, under=150)


MEASUREMENTS = (start_up, empty_benchmark, yaml_benchmark, commands, many_hosts)
