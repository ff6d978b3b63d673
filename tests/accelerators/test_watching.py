"""Checks, settings and telemetry around a run, on a host with a stand-in nvidia-smi."""

import json
import os

import pytest

from tests.driver import ROOT
from tests.lab import gpu_machine
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

WORKS = """
from accelbench.benchmark_spec import Timed
flags.DEFINE_list("use", None, "Which GPUs.")

def Prepare(spec):
    spec.accelerators_used = FLAGS.use

def Run(spec):
    query = "--query-gpu=persistence_mode,power.limit,clocks.current.sm --format=csv,noheader"
    script = f"nvidia-smi {query} >/tmp/during; until [ ! -e /tmp/hold ]; do sleep 0.1; done"
    enough = 'until [ $(cat $ACCELBENCH_RUN/telemetry_*.csv | wc -l) -gt 12 ]; do sleep 0.1; done'
    script += f"; {enough}; date +%s.%N; sleep 1; date +%s.%N; test ! -e /tmp/fail"
    start, end = map(float, spec.vms[0].RobustRemoteCommand(script, name="work")[0].split())
    spec.timed = Timed(start, end, 1600, "energy_to_train")
    return [Sample("time_to_train", end - start, "seconds")]
Resume = Run
"""
SETTINGS = ["--gpu_clock_speeds=2619,1500", "--gpu_power_limit=500"]


@pytest.fixture
def flags(pkb, host):
    gpu_machine.equip(host, gpus=2, has_driver=True)
    return [*pkb.module(WORKS), pkb.on_hosts(host.static_vm()), "--telemetry_seconds=0.4"]


def settings(host):
    query = "--query-gpu=persistence_mode,power.limit,clocks.current.sm"
    return set(host.run(f"nvidia-smi {query} --format=csv,noheader").splitlines())


def test_a_run_has_energy_and_is_marked_when_throttled_or_uneven(pkb, host, flags):
    slow = {"clocks_event_reasons.active": "0x0000000000000040", "utilization.gpu": "30 %"}
    gpu_machine.set_gpus(host, {"1": slow | {"temperature.gpu": "[N/A]"}})
    host.path("/home/bench/.bashrc").write_text("export TZ=JST-9\n")
    said = pkb(*flags, "--run_uri=r").stderr
    [result] = pkb.samples("time_to_train")
    assert pkb.values("energy_to_train") == [pytest.approx(800 * result["value"])]
    assert pkb.values("throttled_time") == [pytest.approx(result["value"])]
    assert (pkb.values("samples_per_joule"), pkb.values("gpu_peak_temperature")) == ([2], [50])
    assert pkb.values("gpu_utilization") == [pytest.approx(60)]
    labels = result["labels"]
    assert (labels["throttled"], labels["unevenly_loaded"]) == ("True", "True")
    assert (labels["gpu_links"], labels["cuda_driver_version"]) == ("NV18", "13.0")
    for warning in labels["warning"].split("; "):
        assert warning.startswith("GPU 1 of pkb-r-0 was")
        assert warning in said
    assert (pkb.run_folder / "probe0/pkb-r-0/telemetry_0.csv").exists()
    assert "nvidia-smi" not in host.run("ps -eo args")


@pytest.mark.parametrize(
    ("limit", "asked", "warning"),
    [
        (700, [], None),
        (700, ["--gpu_power_limit=500"], None),
        (500, [], "a power limit of 500 W, where its default is 700 W"),
    ],
)
def test_the_power_limit_throttles_only_if_somebody_else_lowered_it(
    pkb, host, flags, limit, asked, warning
):
    capped = {"clocks_event_reasons.active": "0x0000000000000004", "power.limit": f"{limit}.00 W"}
    gpu_machine.set_gpus(host, {"1": capped})
    pkb(*flags, *asked, "--telemetry_seconds=0.1")
    [result], [throttled] = pkb.samples("time_to_train"), pkb.samples("throttled_time")
    assert pkb.values("power_limited_time") == [pytest.approx(result["value"])]
    assert throttled["value"] == pytest.approx(result["value"] if warning else 0)
    assert result["labels"]["throttled"] == str(bool(warning))
    assert result["labels"].get("warning", "").partition(", by ")[2] == (warning or "")
    # Version 1 of the history counted the power limit in, so those points are another series.
    assert "excludes" in throttled["labels"]["series_keys"].split(",")


def test_gpus_that_the_run_does_not_use_are_left_alone(pkb, host, flags):
    busy = {"1": {"utilization.gpu": "0 %"}, "processes": [["1", "77", "python"]]}
    gpu_machine.set_gpus(host, busy | {"all": {"driver_version": "470.1.2"}})
    pkb(*flags, "--use=0", "--gpu_health_check=fail", "--gpu_power_limit=500")
    [sample] = pkb.samples("gpu_utilization")
    assert (sample["labels"]["devices"], sample["labels"]["unevenly_loaded"]) == ("1", "False")
    assert [line.split(", ")[1] for line in host.run("cat /tmp/during").splitlines()] == [
        "500.00 W",
        "700.00 W",
    ]


def test_unfit_gpus_stop_the_run_or_mark_it(pkb, host, flags):
    ecc = {"0": {"ecc.errors.uncorrected.volatile.total": "2"}}
    gpu_machine.set_gpus(host, ecc | {"processes": [["1", "77", "/usr/bin/miner"]]})
    pkb(*flags, "--gpu_count=4", "--gpu_health_check=fail", "--run_uri=r", status=1)
    [status] = pkb.statuses()
    assert status["failed_substatus"] == "KNOWN_INTERMITTENT"
    assert "should have 4 GPUs, and has 2" in status["status_detail"]
    assert "GPU 0 has had 2 uncorrected ECC errors" in status["status_detail"]
    assert "GPU 1 is in use by process 77 (/usr/bin/miner)" in status["status_detail"]
    assert not host.path("/tmp/during").exists()

    gpu_machine.set_gpus(host, ecc | {"1": {"ecc.errors.uncorrected.volatile.total": "[N/A]"}})
    pkb(*flags, "--run_uri=r", "--gpu_health_check=warn")
    assert pkb.samples("time_to_train")[0]["labels"]["warning"].endswith("and needs a reset")


def test_a_fabric_that_did_not_come_up_stops_any_benchmark(pkb, host, flags):
    broken = {"fabric.state": "Completed", "fabric.status": "Insufficient Resources"}
    gpu_machine.set_gpus(host, {"1": broken})
    said = pkb(*flags, status=1).stderr
    assert "GPU 1 failed to join its NVLink fabric: Insufficient Resources" in said
    assert not host.path("/tmp/during").exists()


def test_a_run_that_only_warns_does_not_wait_for_the_fabric(pkb, host, flags):
    gpu_machine.set_gpus(host, {"1": {"fabric.state": "In Progress"}})
    said = pkb(*flags, "--gpu_health_check=warn").stderr
    assert "NVLink fabric" in said
    assert "Waiting" not in said


def test_settings_are_put_back_after_a_failure(pkb, host, flags):
    gpu_machine.set_gpus(host, {"all": {"power.limit": "650.00 W"}})
    host.path("/tmp/fail").touch()
    pkb(*flags, *SETTINGS, status=1)
    assert host.run("cat /tmp/during") == "Enabled, 500.00 W, 1500 MHz\n" * 2
    assert settings(host) == {"Disabled, 650.00 W, 1980 MHz"}
    assert pkb.values("energy")
    assert not pkb.values("energy_to_train")


def test_settings_and_readings_outlast_the_controller(pkb, host, flags):
    host.path("/tmp/hold").touch()
    process = pkb.start(*flags, *SETTINGS, "--run_uri=r")
    wait_until(host.path("/tmp/during").exists, seconds=60)
    process.kill()
    process.communicate()
    gpu_machine.set_gpus(
        host, json.loads(host.run("cat /var/lib/gpus.json")) | {"processes": [["0", "7", "ours"]]}
    )
    host.path("/tmp/hold").unlink()
    pkb("resume", "r")
    [sample] = pkb.samples("energy_to_train")
    assert sample["labels"]["gpu_power_limit"] == "500.00"
    assert sample["labels"]["gpu_graphics_clock"] == "1500"
    assert "warning" not in sample["labels"]
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz"}


def test_the_sweep_puts_back_the_settings_of_a_killed_run(pkb, host, flags):
    hangs = 'def Run(spec): spec.vms[0].RemoteCommand("touch /tmp/during; sleep 600")'
    process = pkb.start(*flags, *pkb.module(hangs), *SETTINGS)
    wait_until(host.path("/tmp/during").exists, seconds=60)
    process.kill()
    process.communicate()
    assert settings(host) == {"Enabled, 500.00 W, 1500 MHz"}
    wait_until(lambda: "removed" in pkb("sweep", "--delete", "--cloud=Local").stdout, seconds=60)
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz"}


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--gpu_power_limit=100", "takes from 200 up to 700, not 100"),
        ("--gpu_clock_speeds=1200,1500", "had no effect: Setting locked Memory clocks is not"),
    ],
)
def test_a_setting_that_the_gpu_does_not_take_fails_the_run(pkb, host, flags, flag, cause):
    assert cause in pkb(*flags, flag, status=1).stderr
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz"}


def test_a_retry_does_not_run_with_half_of_the_settings(pkb, host, flags):
    pkb(*flags, "--gpu_clock_speeds=1200,1500", "--run_stage_retries=1", status=1)
    assert not host.path("/tmp/during").exists()
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz"}


def test_a_power_limit_that_could_not_be_put_back_is_not_set(pkb, host, flags):
    gpu_machine.set_gpus(host, {"1": {"power.limit": "[N/A]"}})
    assert "does not tell its own" in pkb(*flags, "--gpu_power_limit=500", status=1).stderr
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz", "Disabled, [N/A], 1980 MHz"}


def test_without_sudo_no_setting_is_said_to_be_left(pkb, host, flags):
    host.run("rm /etc/sudoers.d/lab")
    said = pkb(*flags, *SETTINGS, status=1).stderr
    assert "had no effect" in said
    assert "keep the run's settings" not in said


def test_labels_are_of_the_gpus_in_use_and_of_what_they_tell(pkb, host, flags):
    gpu_machine.set_gpus(host, {"1": {"name": "Other", "clocks_event_reasons.active": "[N/A]"}})
    pkb(*flags, "--use=1", "--gpu_power_limit=500", "--run_stage_iterations=2")
    first, second = pkb.samples("time_to_train")
    assert first["labels"]["unevenly_loaded"] == "False"
    for sample in first, second:
        labels = sample["labels"]
        assert (labels["gpu_name"], labels["gpu_power_limit"]) == ("Other", "500.00")
        assert not labels.keys() & {"throttled", "gpu_links"}
    assert settings(host) == {"Disabled, 700.00 W, 1980 MHz"}


def test_telemetry_that_ends_early_says_why(pkb, host, flags):
    loses_the_gpus = """
def Run(spec):
    spec.vms[0].RemoteCommand('''
        echo '{"all": {"is_lost": true}}' | sudo tee /var/lib/gpus.new
        sudo mv /var/lib/gpus.new /var/lib/gpus.json
        file=$ACCELBENCH_RUN/telemetry_0.csv
        until grep -q No $file && ! test -e /proc/$(cat $file.pid)/fd/1; do sleep 0.1; done
    ''', timeout=60)
"""
    said = pkb(*flags, *pkb.module(loses_the_gpus), "--gpu_health_check=warn").stderr
    assert "is incomplete: No devices were found" in said


def test_a_run_that_uses_no_gpu_passes_a_faulty_one_by(pkb, host, flags):
    gpu_machine.set_gpus(host, {"0": {"ecc.errors.uncorrected.volatile.total": "2"}})
    strict = [*flags, "--gpu_health_check=fail"]
    pkb.module()
    pkb(*strict, "--cpu_stand_in")
    pkb.module("def Prepare(spec): spec.accelerators_used = ()")
    assert "have no effect" in pkb(*strict, *SETTINGS).stderr


def test_local_machines_count_the_gpus_that_they_share_once(pkb, monkeypatch):
    one_gpu = pkb.write("class", "0x030200")
    text = (ROOT / "tests/lab/stand_ins/nvidia-smi").read_text().replace("@VERSION@", "580.1")
    program = pkb.write("nvidia-smi", text.replace("/run/pci/*/class", str(one_gpu)))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    waits = """
def Prepare(spec):
    for vm in spec.vms:
        vm.labels["nvidia_driver_version"] = "580.1"

def Run(spec):
    enough = "until [ $(wc -l <$ACCELBENCH_RUN/telemetry_0.csv) -gt 4 ]; do sleep 0.1; done"
    spec.vms[0].RemoteCommand(enough, timeout=60)
    return [Sample("machines", len(spec.vms), "")]
"""
    pkb(*pkb.module(waits), "--cloud=Local", "--num_vms=2", "--telemetry_seconds=0.2")
    assert pkb.values("machines") == [2]
    assert pkb.samples("gpu_power")[0]["labels"]["devices"] == "1"


def test_settings_are_refused_where_there_is_no_root(pkb):
    assert "takes root" in pkb.refusal("--cloud=Local", "--nvidia_driver_persistence_mode")
