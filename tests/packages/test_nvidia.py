"""The GPU packages, with real apt and Docker, and stand-ins for all that is NVIDIA's."""

import contextlib
import csv
import os
import time
from types import SimpleNamespace

import pytest

from accelbench import errors, runtimes
from accelbench.config.settings import Software
from accelbench.packages import cuda_toolkit, nvidia_driver, nvlink_fabric
from accelbench.packages.devices import accelerators_of
from accelbench.providers import abilities_of
from accelbench.remote.vm import Accelerators
from tests.lab import apt, gpu_machine
from tests.machines import open_vm


@pytest.fixture
def connect(host, tmp_path):
    """Each call gives a `Vm` that knows nothing of what was installed before."""
    with contextlib.ExitStack() as stack:
        yield lambda **software: stack.enter_context(
            open_vm(tmp_path, host.static_vm(), Software(**software))
        )


def changes(host):
    return host.run(
        "cat /var/log/dpkg.log /proc/sys/kernel/random/boot_id /tmp/systemctl-calls-0", check=False
    )


def rented(vm):
    vm.abilities = abilities_of("GCP")
    return vm


def boot_id(host):
    return host.run("cat /proc/sys/kernel/random/boot_id")


@pytest.mark.slow
@pytest.mark.parametrize("os_type", ["ubuntu2204", "debian12"])
def test_a_driver_is_installed_loaded_and_held_once(host, connect, os_type):
    gpu_machine.equip(host, gpus=8, os_type=os_type, has_nvswitch=True)
    host.path("/var/lib/nouveau").touch()
    vm = rented(connect())
    vm.Install("cuda_toolkit")
    assert nvidia_driver.QueryNumberOfGpus(vm) == 8
    assert cuda_toolkit.GetMetadata(vm)["nvidia_driver_version"] == gpu_machine.DRIVER
    held = ["nvidia-driver-pinning-580", "nvidia-fabricmanager", "nvidia-open"]
    assert host.run("apt-mark showhold").split() == held
    assert gpu_machine.DRIVER in host.run("nv-fabricmanager --version")  # A newer one is on offer.
    assert host.path("/usr/local/cuda-12.9/bin/nvcc").exists()

    before = changes(host)
    connect().Install("cuda_toolkit")
    assert changes(host) == before


def test_an_images_own_driver_is_kept_and_on_a_rented_machine_held(host, connect):
    gpu_machine.equip(host, has_driver=True)
    names = ["libnvidia-compute-580", "nvidia-container-toolkit"]
    host.run(f"dpkg --install {' '.join(apt.offer(host, name) for name in names)}")
    host.run("setsid sleep 77 &>/dev/null & echo $! >/run/unattended-upgrades.pid")

    def upgrades():
        held = host.run("apt-mark showhold; apt-config shell ON APT::Periodic::Enable")
        return held.split(), host.has_process("sleep 77")

    before = changes(host)
    connect().Install("nvidia_driver")
    assert (changes(host), upgrades()) == (before, ([], True))
    accelerators_of(rented(connect()))
    assert upgrades() == ([names[0], "ON='0'"], False)
    newer = apt.offer(host, names[0], version="2.0")
    assert os.path.basename(newer) not in host.run("apt-get update; apt-get upgrade --print-uris")


@pytest.mark.slow
@pytest.mark.parametrize("has_switches", [False, True])
def test_ubuntus_own_modules_serve_a_kernel_that_nvidias_do_not(host, connect, has_switches):
    gpu_machine.equip(host, os_type="ubuntu2404", has_nvswitch=has_switches)
    gpu_machine.offer_prebuilt(host)
    apt.put(host, "/var/lib/least-branch", "595")
    booted = boot_id(host)
    assert accelerators_of(connect()) == Accelerators("gpu", "NVIDIA H100 80GB HBM3", 1)
    assert (boot_id(host), host.run("apt-mark showhold")) == (booted, "")
    assert host.path("/run/fabric-manager").exists() == has_switches
    assert "cuda-keyring" not in changes(host)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["10", "0"])
def test_a_module_that_does_not_compile_fails_at_once_and_leaves_apt_whole(host, connect, status):
    gpu_machine.equip(host, os_type="ubuntu2404")
    gpu_machine.offer_prebuilt(host, libraries="580.200.01")
    apt.put(host, "/var/lib/least-branch", "595")
    apt.put(host, "/var/lib/status-of-failed-build", status)
    booted = boot_id(host)
    cause = f"580 does not compile for the kernel {gpu_machine.KERNEL}.*Kernel configuration is"
    with pytest.raises(errors.Setup.InvalidSetupError, match=cause):
        connect().Install("nvidia_driver")
    assert (boot_id(host), host.run("dpkg --audit | grep nvidia", check=False)) == (booted, "")
    vm = connect(nvidia_driver_version="595")
    vm.Install("nvidia_driver")
    assert vm.labels["nvidia_driver_version"] == "595.45.04"


@pytest.mark.slow
def test_what_is_not_on_offer_is_named_and_so_is_secure_boot(host, connect):
    def refusal(package="nvidia_driver", **software):
        with pytest.raises(errors.Setup.InvalidSetupError) as raised:
            connect(**software).Install(package)
        return str(raised.value)

    gpu_machine.equip(host)
    said = refusal(nvidia_driver_version="550.54")
    assert "neither nvidia-open-550 nor nvidia-driver-pinning-550" in said
    assert said.endswith("a branch that it has: 580, 595.")
    host.path("/var/lib/secure-boot").touch()
    assert "Secure Boot" in refusal()
    host.path("/var/lib/secure-boot").unlink()
    assert "needs cuda-toolkit-11-8 " in refusal("cuda_toolkit", cuda_toolkit_version="11.8")


@pytest.mark.slow
def test_switches_behind_infiniband_get_their_subnet_manager(host, connect):
    gpu_machine.equip(host, model=gpu_machine.B200, has_driver=True, has_nvswitch=True)
    with pytest.raises(errors.Setup.InvalidSetupError, match="needs nvlsm and infiniband-diags"):
        connect().Install("nvidia_driver")
    gpu_machine.offer_subnet_manager(host)
    vm = connect()
    vm.Install("nvidia_driver")
    assert host.run("nvidia-smi --query-gpu=fabric.state --format=csv,noheader") == "Completed\n"
    assert host.run("cat /etc/modules-load.d/nvlsm.conf").split() == ["mlx5_ib", "ib_umad"]


def test_a_fabric_that_is_managed_from_outside_is_only_waited_for(host, connect, monkeypatch):
    gpu_machine.equip(host, gpus=2, model=gpu_machine.B200, has_driver=True)
    gpu_machine.plug_in(host, gpu_machine.NETWORK_CARD)
    host.path("/run/has-fabric").touch()
    vm, before = connect(), changes(host)
    vm.Install("nvidia_driver")
    assert changes(host) == before

    with monkeypatch.context() as patch:
        patch.setattr(nvlink_fabric, "_JOINING_SECONDS", 0)
        [problem] = nvlink_fabric.wait(vm, ["1"])
    assert "GPU 1 has not joined its NVLink fabric in 0 s" in problem
    assert "NVLink fabric: the state" in nvlink_fabric.wait(vm, ["1"], may_wait=False)[0]
    joins = SimpleNamespace(
        monotonic=time.monotonic, sleep=lambda _: host.path("/run/fabric-manager").touch()
    )
    monkeypatch.setattr(nvlink_fabric, "time", joins)
    assert nvlink_fabric.wait(vm, ["0", "1"]) == []


@pytest.mark.parametrize("capture", ["smi-csv-h100.csv", "smi-csv-l40s.csv"])
def test_labels_from_real_nvidia_smi_output(host, connect, corpus, capture):
    text = (corpus / "gpu" / capture).read_text()
    rows = list(csv.DictReader(text.splitlines(), skipinitialspace=True))
    gpu_machine.equip(host, has_driver=True)
    apt.put(host, "/var/lib/nvidia-smi.csv", text)
    vm = connect()
    vm.Install("nvidia_driver")
    assert vm.labels == {
        "gpu_name": rows[0]["name"],
        "nvidia_driver_version": rows[0]["driver_version"],
        "num_gpus": len(rows),
    }


def test_a_driver_upgraded_beneath_its_module_gets_a_reboot(host, connect):
    gpu_machine.equip(host, has_driver=True)
    host.run("cp /proc/sys/kernel/random/boot_id /var/lib/driver-upgraded-in-boot")
    connect().Install("nvidia_driver")
    assert "nvidia" not in host.run("cat /var/log/dpkg.log")


@pytest.mark.slow
def test_a_gpu_from_before_turing_gets_the_closed_580(host, connect):
    gpu_machine.equip(host, model=gpu_machine.V100)
    vm = connect()
    vm.Install("nvidia_driver")
    assert vm.labels["nvidia_driver_version"] == gpu_machine.DRIVER
    assert "cuda-drivers" in changes(host)


def test_no_gpu_and_no_matching_fabric_manager_are_setup_faults(host, connect):
    gpu_machine.equip(host, gpus=0, has_driver=True, has_nvswitch=True)
    assert not nvidia_driver.CheckNvidiaGpuExists(connect())
    with pytest.raises(errors.Setup.InvalidSetupError, match="has no NVIDIA GPU"):
        connect().Install("nvidia_driver")
    gpu_machine.plug_in(host, gpu_machine.H100)
    host.run(f"sed -i s/{gpu_machine.DRIVER}/570.1.2/ /usr/bin/nvidia-smi")
    with pytest.raises(errors.Setup.InvalidSetupError, match="no fabric manager matches"):
        connect().Install("nvidia_driver")


@pytest.mark.slow
def test_nvidia_docker_and_a_ready_made_image(host, connect):
    gpu_machine.equip(host, os_type="ubuntu2404", has_driver=True)
    gpu_machine.provide_base_image(host)
    apt.put(host, "/etc/apt/sources.list.d/nvidia-docker.list", "left by nvidia-docker2\n")
    try:
        connect().Install("nvidia_docker")
    except errors.VirtualMachine.RemoteCommandError as error:
        gpu_machine.skip_if_docker_did_not_start(str(error))
        raise
    assert (
        host.run(f"docker run --rm --network=none --gpus=all {gpu_machine.BASE_IMAGE} echo in")
        == "in\n"
    )

    before, vm = changes(host), connect(container_image=gpu_machine.BASE_IMAGE)
    runtimes.choose(vm, "training", "cuda", builds_image=True).install()
    assert "nvidia_docker" in vm.installed_packages
    assert vm.labels["container_image"] == gpu_machine.BASE_IMAGE
    assert changes(host) == before
    assert len(host.run("docker images --quiet").split()) == 1
