"""Makes a throw-away host look like a GPU machine.

apt, dpkg, mkfs, mount and Docker are real. What the lab cannot have is stood in for: the PCI bus,
systemd, mdadm, and NVIDIA's servers, packages and programs. Each refuses what it does not expect.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.lab import apt
from tests.lab.image import IMAGE

DRIVER = "580.105.08"
BASE_IMAGE = "lab-python"
KERNEL = os.uname().release
_STAND_INS = Path(__file__).with_name("stand_ins")
_CUDA, _TOOLKIT = "/srv/cuda", "/srv/container-toolkit"
_OS_RELEASES = {
    "ubuntu2204": 'ID=ubuntu\nVERSION_ID="22.04"\nPRETTY_NAME="Ubuntu 22.04 (stand-in)"\n',
    "ubuntu2404": 'ID=ubuntu\nVERSION_ID="24.04"\nPRETTY_NAME="Ubuntu 24.04 (stand-in)"\n',
}


def _program(name, **values):
    text = (_STAND_INS / name).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text


def _driver_files(version):
    return {"/usr/bin/nvidia-smi": _program("nvidia-smi", VERSION=version)}


def _driver_package(version, *, is_open):
    """DKMS builds the module on installation. /var/lib/least-branch is what the kernel takes."""
    log = f"/var/lib/dkms/nvidia/{version}/build/make.log"
    build = f"""#!/bin/sh
        set -e
        dpkg -s linux-headers-{KERNEL} build-essential >/dev/null
        mkdir -p /lib/lab-modules $(dirname {log})
        if [ {version[:3]} -lt "$(cat /var/lib/least-branch || echo 0)" ]; then
            echo "  ERROR: Kernel configuration is invalid." >{log}
            exit "$(cat /var/lib/status-of-failed-build || echo 10)"
        fi
        echo {version} >/lib/lab-modules/nvidia
        cp /proc/sys/kernel/random/boot_id /var/lib/driver-built-in-boot
    """
    mark = {"/lib/lab-modules/is-open": ""} if is_open else {}
    return {**_driver_files(version), **mark, "/DEBIAN/postinst": build}


def _manager_files(version):
    return {"/usr/bin/nv-fabricmanager": f"#!/bin/sh\necho Fabric Manager version is : {version}\n"}


def plug_in(host, *devices):
    """Gives the host a PCI bus of its own. Each device maps the names of its files to texts."""
    host.run("""
        test -L /sys/bus/pci/devices && exit
        mkdir -p /run/pci; mount -t tmpfs tmpfs /sys/bus; mkdir /sys/bus/pci
        ln -s /run/pci /sys/bus/pci/devices
    """)
    for number, files in enumerate(devices, len(list(host.path("/run/pci").iterdir()))):
        for name, text in files.items():
            apt.put(host, f"/run/pci/{number}/{name}", f"{text}\n")
        if "vpd" in files:
            host.path(f"/run/pci/{number}/vpd").chmod(0o600)


def pci(vendor, device, kind, **files):
    return {"vendor": f"0x{vendor}", "device": f"0x{device}", "class": f"0x{kind}00", **files}


H100, V100, B200 = (pci("10de", device, "0302") for device in ("2330", "1db1", "2901"))
NVSWITCH = pci("10de", "22a3", "0680")
NETWORK_CARD = pci("15b3", "1021", "0207", vpd="ConnectX-7")
BRIDGE = NETWORK_CARD | {"vpd": "ConnectX-7 SMDL=SW_MNG"}


def equip(host, *, gpus=1, model=H100, os_type="debian12", has_driver=False, has_nvswitch=False):
    if os_type in _OS_RELEASES:
        apt.put(host, "/usr/lib/os-release", _OS_RELEASES[os_type])
    plug_in(host, *[model] * gpus)
    if has_nvswitch:
        plug_in(host, BRIDGE if model is B200 else NVSWITCH)
        host.path("/run/has-fabric").touch()
    for name in ("modprobe", "modinfo"):
        apt.put(host, f"/usr/sbin/{name}", _program("kmod"))
    apt.put(host, "/usr/bin/systemctl", _program("systemctl"))
    _stock_repositories(host, os_type)
    if has_driver:
        for path, text in _driver_files(DRIVER).items():
            apt.put(host, path, text)


def put_driver(host, version):
    """One GPU with a working driver, and none of the rest that `equip` brings."""
    apt.put(host, "/run/pci/0/class", "0x030200\n")
    apt.put(host, "/usr/bin/nvidia-smi", _program("nvidia-smi", VERSION=version))


def lend_gpus(pod, count, state=None):
    """As GKE's device plug-in does: the driver's folder is on none of the image's paths."""
    plug_in(pod, *[H100] * count)
    program = _program("nvidia-smi", VERSION=DRIVER).replace("/usr/bin/python3", "/bin/env python3")
    apt.put(pod, "/usr/local/nvidia/bin/nvidia-smi", program)
    pod.path("/usr/local/nvidia/lib64").mkdir()
    for number in range(count):
        pod.path(f"/dev/nvidia{number}").touch()
    set_gpus(pod, state or {})


def set_gpus(host, state):
    """See the stand-in nvidia-smi for what `state` may hold."""
    host.path("/var/lib/gpus.new").write_text(json.dumps(state))
    host.path("/var/lib/gpus.new").replace(host.path("/var/lib/gpus.json"))


def _stock_repositories(host, os_type):
    apt.offer(host, "curl", {"/usr/bin/curl": _program("curl")}, "99")  # Ahead of Debian's.
    apt.offer(host, "build-essential")
    apt.offer(host, f"linux-headers-{KERNEL}")

    def cuda(name, files=None, version="1.0", depends=None):
        return apt.offer(host, name, files, version, depends, repository=_CUDA)

    cuda("cuda-drivers", _driver_package(DRIVER, is_open=False), f"{DRIVER}-1")
    for version in (DRIVER, "595.45.04"):
        cuda("nvidia-open", _driver_package(version, is_open=True), f"{version}-1")
        cuda("nvidia-fabricmanager", _manager_files(version), f"{version}-1")
        pin = (
            f"Package: nvidia-open cuda-drivers\nPin: version {version[:3]}*\nPin-Priority: 1000\n"
        )
        cuda(f"nvidia-driver-pinning-{version[:3]}", {"/etc/apt/preferences.d/nvidia": pin})
    cuda("cuda-toolkit-12-9", {"/usr/local/cuda-12.9/bin/nvcc": "#!/bin/sh\n"})
    source = {"/etc/apt/sources.list.d/cuda.list": f"deb [trusted=yes] file:{_CUDA} ./\n"}
    apt.offer(host, "cuda-keyring", source, repository="/srv/keyring")
    programs = {
        f"/usr/bin/{n}": _program(n) for n in ("nvidia-ctk", "nvidia-container-runtime-hook")
    }
    apt.offer(host, "nvidia-container-toolkit", programs, "1.20.0-1", repository=_TOOLKIT)

    site = "nvidia.github.io/libnvidia-container"
    cuda_site = f"developer.download.nvidia.com/compute/cuda/repos/{os_type}/x86_64"
    apt.serve(host, _TOOLKIT, f"{site}/stable/deb/amd64")
    apt.serve(host, "/srv/keyring", cuda_site)
    for key in (f"/srv/web/{site}/gpgkey", "/srv/keyring/3bf863cc.pub"):
        apt.put(host, key, "-----BEGIN PGP PUBLIC KEY BLOCK-----\n")


def offer_prebuilt(host, libraries=DRIVER):
    """Ubuntu's own packages of the driver. A kernel's modules take one release of the libraries."""
    module = {"/lib/lab-modules/nvidia": DRIVER, "/lib/lab-modules/is-open": ""}
    common = "nvidia-kernel-common-580-server"
    name = f"linux-modules-nvidia-580-server-open-{KERNEL}"
    apt.offer(host, name, module, depends=f"{common} (= {DRIVER})")
    apt.offer(host, common, version=libraries)
    apt.offer(host, "nvidia-headless-no-dkms-580-server-open", depends=common)
    apt.offer(host, "nvidia-utils-580-server", _driver_files(libraries))
    apt.offer(host, "nvidia-fabricmanager-580", _manager_files(libraries), f"{libraries}-0ubuntu1")


def offer_subnet_manager(host):
    apt.offer(host, "nvlsm", {"/opt/nvidia/nvlsm/sbin/nvlsm": ""}, repository=_CUDA)
    apt.offer(host, "infiniband-diags", {"/usr/sbin/ibstat": ""})
    modules = {f"/lib/lab-modules/{name}": "" for name in ("mlx5_ib", "ib_umad")}
    apt.offer(host, f"linux-modules-extra-{KERNEL}", modules)


def attach_disks(host, names, prefix="google-"):
    """Empty files stand where the disks' links would, and mount puts loop devices on them."""
    apt.offer(host, "mdadm", {"/usr/sbin/mdadm": _program("mdadm")})
    host.run(f"""
        mkdir -p /dev/disk/by-id /var/disks
        for name in {" ".join(names)}; do
            truncate -s 64M /var/disks/$name; ln -s /var/disks/$name /dev/disk/by-id/{prefix}$name
        done
        test -e /dev/loop-control && exit
        mknod /dev/loop-control c 10 237
        for number in $(seq 0 63); do mknod /dev/loop$number b 7 $number; done
    """)


def provide_base_image(host):
    """The host's own Debian, which `systemctl start docker` imports in place of a public image."""
    archive = host.path("/var/base-image.tar")
    leave_out = [f"--exclude=./{path}" for path in ("var/cache", "usr/share", "dev")]
    subprocess.run(["tar", "-C", IMAGE, *leave_out, "-cf", archive, "."], check=True)


def skip_if_docker_did_not_start(said):
    if "the lab's Docker engine did not start" in said:
        pytest.skip("a Docker engine does not start on this machine")
