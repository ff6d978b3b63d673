"""What PKB's GPU modules call, in a module with nothing changed but its imports."""

import json
import os
import signal

import pytest
from absl import flags

from accelbench import errors, sample
from accelbench.compat import flag_util, units, vm_util
from accelbench.packages import nvidia_driver
from tests.lab import gpu_machine
from tests.lab.hosts import DROPPED
from tests.machines import open_vm

PORTED = """
    from accelbench import sample
    from accelbench.compat import data, flag_util, units, vm_util

    flag_util.DEFINE_units("probe_size", 1 * units.megabyte, "Size.", convertible_to=units.byte)

    def Prepare(spec):
        vm = spec.vms[0]
        vm.AllowPort(5201, 5203)
        context = {"size": int(FLAGS.probe_size.m_as(units.byte))}
        vm.RenderTemplate(data.ResourcePath("run.sh.j2"), "run.sh", context)
        vm.RemoteCopy(data.ResourcePath("times"))

    def Run(spec):
        client, server = spec.vms
        client.RemoteCommand("bash run.sh >said")
        client.RemoteCopy(vm_util.GetTempDir(), "said", copy_to=False)
        said, _, _ = vm_util.IssueCommand(["cat", vm_util.PrependTempDir("said")])
        name, size, *times = said.split()
        labels = {
            "is_own_name": name == client.name,
            "size": size,
            "external": vm_util.ShouldRunOnExternalIpAddress(),
            "internal": vm_util.ShouldRunOnInternalIpAddress(client, server),
        }
        found = sample.PercentileCalculator([float(each) for each in times], [50])
        return [Sample(key, value, "ms", labels) for key, value in found.items()]

    def Cleanup(spec):
        spec.vms[0].RemoveFile("run.*")
        note(spec.vms[0].TryRemoteCommand("test -e run.sh"))
"""


def test_a_ported_module_runs_stage_by_stage(pkb):
    pkb.write("run.sh.j2", "echo {{ vm.name }} {{ size }}; cat times")
    pkb.write("times", "4 1 3 2")
    given = ["--cloud=Local", "--num_vms=2", "--probe_size=4KiB", "--ip_addresses=REACHABLE"]
    pkb(*pkb.module(PORTED), *given, "--run_uri=u", "--run_stage=provision,prepare")
    pkb("--run_uri=u", "--run_stage=run,cleanup,teardown")
    assert (pkb.values("p50"), pkb.values("average")) == ([3], [2.5])
    expected = {"is_own_name": "True", "size": "4096", "external": "True", "internal": "True"}
    expected["probe_size"] = "4 kibibyte"
    assert pkb.samples("p50")[0]["labels"].items() >= expected.items()
    assert pkb.notes() == ["False"]


def test_its_flags_are_planned_and_checked(pkb):
    module = pkb.module(PORTED)
    plan = pkb(*module, "--cloud=Local", "--probe_size=2.5GB", "--dry_run", "--format=json")
    assert json.loads(plan.stdout)["runs"][0]["flags"]["probe_size"] == "2.5 gigabyte"
    assert "second measures something else" in pkb.refusal(*module, "--probe_size=3s")
    inside = ["--ip_addresses=EXTERNAL", "--noassign_external_ip", "--dry_run"]
    assert "known only by their internal addresses" in pkb.refusal(*module, *inside)


@pytest.mark.slow
def test_what_takes_a_gpu_or_root(pkb, host):
    body = """
        from accelbench.packages import nvidia_driver

        def Prepare(spec):
            [vm] = spec.vms
            note(nvidia_driver.CheckNvidiaSmiExists(vm))
            note(nvidia_driver.GetGpuType(vm) == nvidia_driver.NVIDIA_H100)
            vm.DropCaches()
            vm.RemoveFile("/opt/roots*")
            vm.RemoveFile("~/mine")
    """
    gpu_machine.equip(host, gpus=2, has_driver=True)
    host.run("mkdir -p /opt/roots1/inner /opt/kept; touch /home/bench/mine")
    pkb(*pkb.module(body), pkb.on_hosts(host.static_vm()))
    assert pkb.notes()[:2] == ["True", "True"]
    assert host.path(DROPPED).read_text() == "3\n"
    paths = "/opt/roots1", "/home/bench/mine", "/opt/kept"
    assert [host.path(each).exists() for each in paths] == [False, False, True]


def test_this_machine(tmp_path):
    for name in ("a", "b1", "a b1"):
        (tmp_path / name).touch()
    with open_vm(tmp_path) as vm:
        vm.RemoveFile(f"{tmp_path}/a b*")
        assert [(tmp_path / name).exists() for name in ("a", "b1", "a b1")] == [True, True, False]
        with pytest.raises(errors.Benchmarks.UnsupportedConfigError, match="takes root"):
            vm.DropCaches()
        for arguments in [(0,), (9, 8), (1, 65536), (80, None, ["anywhere"]), (80, None, "::/0")]:
            with pytest.raises(errors.Config.InvalidValue, match="AllowPort"):
                vm.AllowPort(*arguments)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Tesla V100-SXM2-16GB", "v100"),
        ("Tesla T4", "t4"),
        ("NVIDIA A10G", "a10"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA L4", "l4"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GB200", "gb200"),
        ("NVIDIA RTX A6000", "rtx-a6000"),
    ],
)
def test_gpu_types(name, expected):
    assert nvidia_driver.gpu_type(name) == expected


def test_percentiles():
    found = sample.PercentileCalculator(range(1000, -1, -1))
    assert list(found)[:2] == ["p0.1", "p1"]
    assert (found["p0.1"], found["p50"], found["p99.9"], found["average"]) == (1, 500, 999, 500)
    assert found["stddev"] == pytest.approx(289.108, abs=0.001)
    assert sample.PercentileCalculator([7], [100]) == {"p100": 7, "average": 7, "stddev": 0}
    for arguments in [([],), ([1, float("nan")],), ([1], [101])]:
        with pytest.raises(ValueError, match="ercentile"):
            sample.PercentileCalculator(*arguments)


def test_quantities():
    registry = flags.FlagValues()
    flag_util.DEFINE_units("size", None, "Size.", [units.byte, "percent"], flag_values=registry)
    flag = registry["size"]
    for text, unit, number in [("12KB", "byte", 12000), ("1 Mi", "byte", 2**20), ("80%", "%", 80)]:
        flag.parse(text)
        assert flag.value.m_as(unit) == number
        assert flag.parser.parse(str(flag.value)) == flag.value
    for text in ("12", "", "KB", "1.2.3KB", "4 furlongs", "4 blorps", "9**9**9 B"):
        with pytest.raises(flags.IllegalFlagValueError):
            flag.parse(text)
    with pytest.raises(ValueError, match="percent measures something else"):
        flag_util.UnitsParser(units.byte).parse("80%")


class TestIssueCommand:
    FAILS = ("sh", "-c", "echo out; echo err >&2; exit 4")

    def test_a_failure(self):
        with pytest.raises(errors.VmUtil.IssueCommandError, match=r"status 4\.\n  err") as failure:
            vm_util.IssueCommand(self.FAILS)
        assert (failure.value.exit_status, failure.value.stdout) == (4, "out\n")
        assert vm_util.IssueCommand(self.FAILS, raise_on_failure=False) == ("out\n", "err\n", 4)
        forgiven = vm_util.IssueCommand(self.FAILS, suppress_failure=lambda *said: said[2] == 4)
        assert forgiven == ("out\n", "", 0)

    def test_a_timeout(self):
        with pytest.raises(errors.VmUtil.IssueCommandTimeoutError, match=r"after 0\.1 s"):
            vm_util.IssueCommand(["sleep", "300"], timeout=0.1, raise_on_failure=False)
        lenient = {"timeout": 0.1, "raise_on_timeout": False, "raise_on_failure": False}
        assert vm_util.IssueCommand(["sleep", "300"], **lenient)[2] == -signal.SIGKILL

    def test_it_does_not_wait_for_what_it_leaves_running(self, tmp_path):
        command = ["/bin/sh", "-c", 'sleep 300 & echo $! "$PWD" "$A"']
        pid, *rest = vm_util.IssueCommand(command, {"A": "$(b)"}, cwd=tmp_path)[0].split()
        os.kill(int(pid), signal.SIGKILL)
        assert rest == [str(tmp_path), "$(b)"]
