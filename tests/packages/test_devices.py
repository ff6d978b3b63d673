"""What a machine holds, from the PCI bus, device files and nvidia-smi of a throw-away host."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.config.settings import Software
from accelbench.packages import devices
from accelbench.providers import abilities_of
from accelbench.remote.system import PciDevice, parse_pci
from accelbench.remote.vm import Accelerators
from tests.lab import apt, gpu_machine
from tests.lab.gpu_machine import H100, pci
from tests.machines import open_vm

LOCAL, RENTED = ({"abilities": abilities_of(cloud)} for cloud in ("Local", "GCP"))
STANDS_IN = {"software": Software(cpu_stand_in=True)}
ONE_H100 = Accelerators("gpu", "NVIDIA H100 80GB HBM3", 1)
GEFORCE, LAPTOP_GPU = pci("10de", "2684", "0300"), pci("10de", "25a2", "0302")
INTEGRATED = [pci("8086", "a7a0", "0300"), pci("1002", "150e", "0380"), pci("8086", "7d1d", "1200")]
MI300X, TRAINIUM = pci("1002", "74a1", "1200"), pci("1d0f", "7164", "0880")
V6E = pci("1ae0", "006f", "ff00", uevent="DRIVER=vfio-pci")
BATTERY = "/sys/class/power_supply/BAT0"
BROKEN_SMI = "#!/bin/sh\necho NVIDIA-SMI has failed; exit 9"


@pytest.fixture
def holds(host, tmp_path):
    """Makes the host into the machine described, and returns its accelerators or the error."""
    host.run("mount -t tmpfs tmpfs /sys/class")
    gpu_machine.plug_in(host)
    with open_vm(tmp_path, host.static_vm()) as vm:

        def ask(bus, *files, programs=None, **traits):
            gpu_machine.plug_in(host, *bus)
            made = dict.fromkeys(files, "") | (programs or {})
            for path, text in made.items():
                apt.put(host, path, text)
            try:
                return devices.accelerators_of(replace(vm, labels={}, **traits))
            except errors.Setup.InvalidSetupError as error:
                return str(error)
            finally:
                host.run(f"rm -rf /run/pci/* {' '.join(made)}")

        yield ask


def test_a_gpu_that_works_counts_however_it_is_reached(host, holds):
    gpu_machine.put_driver(host, gpu_machine.DRIVER)
    assert holds([], "/.dockerenv", **LOCAL) == ONE_H100  # No vendor on the bus, as under WSL.
    assert holds([H100], **RENTED) == ONE_H100
    assert holds([H100, MI300X]) == ONE_H100
    assert holds([H100], "/dev/nvidia0", abilities=abilities_of("Slurm")) is None
    host.run("cp /proc/sys/kernel/random/boot_id /var/lib/driver-upgraded-in-boot")
    assert "version mismatch" in holds([H100 | {"uevent": "DRIVER=nvidia"}])


def test_a_gpu_whose_driver_we_may_not_install_is_an_error(holds):
    for traits in LOCAL, {"install_packages": False}, {"software": Software(workload_python="p")}:
        assert "install or repair the driver" in holds([H100], **traits)
    broken = {"/usr/bin/nvidia-smi": BROKEN_SMI}
    assert "NVIDIA-SMI has failed" in holds([GEFORCE], programs=broken, **LOCAL)
    assert "does not work" in holds([H100], "/dev/nvidia3", "/.dockerenv")
    assert "not on the PATH" in holds([], "/usr/lib/wsl/lib/nvidia-smi")
    assert holds([H100], **STANDS_IN) is None


def test_laptops_desktops_and_sandboxes_keep_their_cpu(holds, caplog):
    broken = {"/usr/bin/nvidia-smi": BROKEN_SMI}
    assert holds(INTEGRATED, "/dev/kfd", "/dev/accel/accel0", **LOCAL) is None
    assert holds([pci("10de", "128b", "0300")]) is None  # A GT 710, for a server's console.
    assert holds([pci("1ae0", "0042", "0200"), pci("1d0f", "ec20", "0200")], **RENTED) is None
    assert "WARNING" not in caplog.text
    assert holds([LAPTOP_GPU], BATTERY, programs=broken, **LOCAL) is None
    assert holds([GEFORCE], **LOCAL) is None
    assert "has no driver" in caplog.text
    for bus in [H100], [MI300X], [V6E]:
        assert holds(bus, "/.dockerenv", programs=broken) is None
    for driver in "nvidia", "vfio-pci":
        assert holds([H100 | {"uevent": f"DRIVER={driver}"}], programs=broken) is None


def test_tpus_are_counted_as_jax_counts_them(holds):
    assert holds([V6E] * 4, "/dev/vfio/0", **LOCAL) == Accelerators("tpu", "v6e", 4)
    v2 = pci("1ae0", "0027", "ff00", subsystem_device="0x004e")
    assert holds([v2] * 4, "/dev/accel0") == Accelerators("tpu", "v2", 8)
    assert holds([], "/dev/vfio/0") is None


def test_what_we_cannot_drive_is_an_error(holds):
    assert "has an AMD GPU" in holds([MI300X], **LOCAL)
    assert "has an AMD GPU" in holds([MI300X], "/dev/kfd", "/.dockerenv")
    assert "has an Intel Gaudi" in holds([pci("1da3", "1020", "1200")])
    assert "Trainium or Inferentia" in holds([TRAINIUM], **RENTED)
    ordered = {"accelerators": Accelerators("gpu", "radeon", 1), **RENTED}
    assert "give --cpu_stand_in" in holds([pci("1002", "7362", "0380")], **ordered)
    assert holds([TRAINIUM], **RENTED, **STANDS_IN) is None


@pytest.mark.parametrize(("visible", "is_chosen"), [("", True), ("-1", True), ("7", False)])
def test_the_user_may_choose_the_cpu_but_not_by_a_slip(host, tmp_path, visible, is_chosen):
    gpu_machine.plug_in(host, H100, MI300X)
    gpu_machine.put_driver(host, gpu_machine.DRIVER)
    host.path("/home/bench/.bashrc").write_text(f"export CUDA_VISIBLE_DEVICES={visible}\n")
    with open_vm(tmp_path, host.static_vm()) as vm:
        if is_chosen:
            assert devices.accelerators_of(vm) is None
        else:
            with pytest.raises(errors.Setup.InvalidSetupError, match="names none of the GPUs"):
                devices.accelerators_of(vm)


IDS = st.integers(0, 0xFFFF)
DEVICES = st.builds(PciDevice, IDS, IDS, IDS, IDS, st.sampled_from([None, "vfio-pci"]))


@given(st.lists(DEVICES, max_size=4), st.text(max_size=30))
def test_the_bus_is_read_as_sysfs_writes_it(found, noise):
    lines = [noise]
    for number, (vendor, device, subsystem, kind, driver) in enumerate(found):
        files = [f"vendor:{vendor:#06x}", f"device:{device:#06x}", f"class:{kind:#06x}01"]
        files.append(f"subsystem_device:{subsystem:#06x}")
        files += [f"uevent:DRIVER={driver}"] if driver else []
        lines += [f"0000:00:0{number}.0/{each}" for each in files]
    assert list(parse_pci("\n".join(lines))) == found
