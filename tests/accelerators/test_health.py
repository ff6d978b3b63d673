"""nvidia-smi's signs of a sick GPU, from a stand-in on this machine."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.accelerators import gpus
from accelbench.accelerators.sampler import Sampler
from accelbench.config.settings import Gpus, Software, Ssh
from accelbench.remote import limits
from accelbench.remote.system import PciDevice
from accelbench.remote.transport import Timeouts
from accelbench.runner import gpu_checks, machine_facts, this_machine
from tests.driver import ROOT
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

Sick = errors.Benchmarks.KnownIntermittentError
ECC = "ecc.errors.uncorrected.volatile.total"
OLD = {"all": {"driver_version": "470.1.2"}}
RESET = {"pstate": "[GPU requires reset]", "temperature.gpu": "[GPU requires reset]", ECC: "[N/A]"}
LOST = "Unable to determine the device handle for GPU0000:07:00.0: Unknown Error"
INFOROM = {"says": "WARNING: infoROM is corrupted at gpu 0000:01:00.0", "status": 14}


@pytest.fixture
def set_gpus(tmp_path, monkeypatch):
    """Two of them."""
    for number in range(2):
        (tmp_path / f"{number}.class").write_text("0x030200")
    state, program = tmp_path / "gpus.json", tmp_path / "nvidia-smi"
    text = (ROOT / "tests/lab/stand_ins/nvidia-smi").read_text()
    for old, new in {
        "/usr/bin/python3": f"{os.path.realpath(sys.executable)} -IS",
        "@VERSION@": "580.1",
        "/run/pci/*/class": tmp_path / "*.class",
        "/var/lib/gpus.json": state,
        "/var/lib/nvidia-smi.csv": tmp_path / "replay.csv",
    }.items():
        text = text.replace(old, str(new))
    program.write_text(text)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("accelbench.accelerators.health._SETTLING_SECONDS", 0)

    def set_state(content):
        state.with_suffix(".next").write_text(json.dumps(content))
        state.with_suffix(".next").replace(state)

    return set_state


@pytest.fixture
def vm(set_gpus):
    with this_machine.as_vm(Software(), Timeouts.of(Ssh())) as machine:
        machine.system = replace(machine.system, pci_devices=())
        yield machine


def checks(vm, used=None, count=None, **flags):
    """Those of a user's own benchmark, which are the most lenient."""
    placement = SimpleNamespace(gpu_count=count)
    config = SimpleNamespace(gpus=Gpus(telemetry_seconds=0.05, **flags), placement=placement)
    spec = SimpleNamespace(config=config, accelerators_used=used, vms=[vm], progress={"runs": [1]})
    return gpu_checks.GpuChecks(spec, is_shipped=False)


def calls(kind="all", **what):
    return {"calls": {kind: what}}


FAULTS = [
    ({"1": RESET}, "GPU 1 needs a reset"),
    ({"1": dict.fromkeys(("uuid", "pstate"), "[GPU is lost]")}, "GPU 1 is lost"),
    ({"1": {"temperature.gpu": "ERR!"}}, "GPU 1 gives ERR! for temperature.gpu"),
    ({"0": {"power.draw": "[Unknown Error]"}}, "GPU 0 gives [Unknown Error] for power.draw"),
    ({"1": {"gpu_recovery_action": "Drain and Reset"}}, "recovery action 'Drain and Reset'"),
    ({"1": {ECC: "3"}}, "GPU 1 has had 3 uncorrected ECC errors"),
    ({"1": {"remapped_rows.pending": "Yes"}}, "waiting to be remapped"),
    (OLD | {"1": {"remapped_rows.failure": "Yes"}}, "GPU 1 has failed to remap"),
    ({"1": {"retired_pages.pending": "Yes"}}, "waiting to be retired"),
    ({"all": {"is_lost": True}}, "finds no GPU"),
    (calls(status=8), "power cables"),
    (calls(status=10), "interrupts"),
    (calls(status=15), "fallen off the bus"),
    (calls(says=LOST, status=255), "GPU0000:07:00.0"),
    (calls(says=LOST), "a GPU is lost"),
]


@pytest.mark.parametrize(("state", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_fault_stops_any_benchmark_before_its_run_and_spoils_one_that_ran(
    vm, set_gpus, state, cause
):
    running = checks(vm)
    running.before(vm)
    with pytest.raises(Sick) as during, running.during([vm], {}):
        set_gpus(state)
    with pytest.raises(Sick) as before:
        checks(vm).before(vm)
    assert cause in str(before.value)
    assert cause in str(during.value)
    assert cause in running.fault


@pytest.mark.parametrize("cell", ["[N/A]", "N/A", "[Not Supported]", "[Insufficient Permissions]"])
def test_a_gpu_that_tells_nothing_is_not_sick(vm, set_gpus, cell):
    fields = ("pstate", "temperature.gpu", "memory.used", "power.draw", "gpu_recovery_action", ECC)
    set_gpus({"all": dict.fromkeys((*fields, "remapped_rows.pending"), cell)})
    (own := checks(vm, count=2)).before(vm)
    with own.during([vm], {}):
        pass
    assert (own.warnings, own.fault) == ([], None)


def test_an_old_driver_and_published_answers_pass(vm, set_gpus, tmp_path, corpus):
    set_gpus(OLD)
    checks(vm, count=2, health_check="fail").before(vm)
    set_gpus({})
    for name in ("smi-csv-h100.csv", "smi-csv-l40s.csv"):
        (tmp_path / "replay.csv").write_text((corpus / "gpu" / name).read_text())
        checks(vm, health_check="fail").before(vm)


def test_a_sensor_that_fails_for_a_moment_is_no_fault(vm, set_gpus, monkeypatch):
    set_gpus({"1": {"power.draw": "ERR!"}})
    clock = SimpleNamespace(sleep=lambda _: set_gpus({}), monotonic=lambda: 0)
    monkeypatch.setattr("accelbench.accelerators.health.time", clock)
    (own := checks(vm)).before(vm)
    assert own.warnings == []


def test_a_sick_gpu_that_the_run_does_not_use_is_passed_by(vm, set_gpus):
    set_gpus({"1": RESET})
    checks(vm, used=["0"]).before(vm)
    with pytest.raises(Sick):
        checks(vm, used=["1"]).before(vm)


def test_a_gpu_that_is_missing_from_the_list(vm, set_gpus):
    (running := checks(vm)).before(vm)
    with pytest.raises(Sick, match="GPU 1 is gone"), running.during([vm], {}):
        set_gpus({"1": {"is_lost": True}})
    with pytest.raises(Sick, match="should have 2 GPUs, and has 1"):
        checks(vm, count=2).before(vm)
    bus = (PciDevice(0x10DE, 0x2330, 0, 0x0302, "nvidia"),) * 2
    vm.system = replace(vm.system, pci_devices=bus, is_container=True)
    checks(vm).before(vm)  # A container sees its host's bus.
    vm.system = replace(vm.system, is_container=False)
    with pytest.raises(Sick, match="2 GPUs on its bus, and nvidia-smi lists 1"):
        checks(vm).before(vm)


def test_an_nvidia_smi_that_hangs_is_a_fault(vm, set_gpus, monkeypatch):
    monkeypatch.setattr(limits, "QUERY", limits.Limit(0.2))
    set_gpus(calls(hangs=True))
    with pytest.raises(Sick, match="gives no answer"):
        checks(vm).before(vm)


def test_a_spoiled_run_does_not_count_towards_its_set(vm, set_gpus):
    own = checks(vm)
    set_gpus({"1": RESET})
    with pytest.raises(Sick), own.during([vm], {}):
        own._spec.progress["runs"].append(2)
    assert own._spec.progress == {"runs": [1]}


def test_a_driver_that_is_upgraded_under_a_run_does_not_spoil_it(vm, set_gpus):
    (own := checks(vm)).before(vm)
    with own.during([vm], {}):
        set_gpus(calls(says="Failed to initialize NVML: version mismatch", status=18))
    with pytest.raises(Sick, match="version mismatch"):
        checks(vm).before(vm)


def test_a_job_that_waits_for_a_sick_gpu_is_stopped(vm, set_gpus, monkeypatch):
    monkeypatch.setattr(gpu_checks, "_LOOK_SECONDS", 0)
    (own := checks(vm)).before(vm)
    (sampler := Sampler(vm, "gpu", 0)).start(0.05, None)
    wait_until(sampler.looks_well)

    def hang(_):
        set_gpus({"1": RESET})

    with pytest.raises(Sick, match="GPU 1 needs a reset"), own.during([vm], {vm: sampler}):
        vm.RobustRemoteCommand("echo started; sleep 3600", on_line=hang)


def test_a_fault_that_is_over_by_the_end_is_in_the_readings(vm, set_gpus):
    (own := checks(vm, health_check="warn")).before(vm)
    (sampler := Sampler(vm, "gpu", 0)).start(0.05, None)
    with own.during([vm], {vm: sampler}):
        set_gpus({"1": RESET})
        wait_until(sampler.faults)
        set_gpus({})
    assert own.warnings == ["On localhost during the run, GPU 1 needs a reset"]
    assert own.fault is None


@pytest.mark.parametrize("kind", ["table", "all"])
def test_a_corrupt_inforom_is_named_and_costs_no_label(vm, set_gpus, kind):
    set_gpus(calls(kind, **INFOROM))
    (own := checks(vm, health_check="fail")).before(vm)
    assert "infoROM is corrupted at gpu 0000:01:00.0" in own.warnings[0]
    gpus.record(vm, None, ())
    assert vm.labels.keys() >= {"gpu_name", "cuda_driver_version", "gpu_links"}


@pytest.mark.parametrize(
    ("kind", "kept"),
    [
        ("table", {"gpu_name", "gpu_links"}),
        ("-m", {"gpu_name", "cuda_driver_version"}),
        ("--query-gpu", {"cuda_driver_version"}),
    ],
)
def test_a_call_that_fails_costs_only_its_own_labels(vm, set_gpus, kind, kept):
    set_gpus(calls(kind, status=255))
    gpus.record(vm, None, ())
    assert vm.labels.keys() & {"gpu_name", "cuda_driver_version", "gpu_links"} == kept


def test_a_machine_that_did_not_answer_does_not_cost_its_group_the_labels(vm):
    run = SimpleNamespace(tpu_groups={}, reporting=SimpleNamespace(hostname_metadata=False))
    labels = machine_facts.labels({"default": [replace(vm, name="silent"), vm]}, run)
    assert (labels["num_cpus"], labels["vm_count"]) == (vm.num_cpus, 2)


def test_a_run_whose_gpu_falls_sick_fails_and_gives_no_valid_sample(pkb, set_gpus, tmp_path):
    state = json.dumps({"1": {ECC: "1"}})
    body = f"""
        def Run(spec):
            with open("{tmp_path}/gpus.next", "w") as file:
                file.write('{state}')
            spec.vms[0].RemoteCommand("mv {tmp_path}/gpus.next {tmp_path}/gpus.json")
            return [Sample("speed", 1, "")]
    """
    pkb(*pkb.module(body), "--cloud=Local", "--run_uri=r", status=1)
    [status], [sample] = pkb.statuses(), pkb.samples("speed")
    assert status["failed_substatus"] == "KNOWN_INTERMITTENT"
    assert "during the run, GPU 1 has had 1 uncorrected ECC errors" in status["status_detail"]
    assert sample["labels"]["valid"] == "False"
