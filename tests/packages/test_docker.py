"""What is asked of Docker, and what is made of its answers."""

import subprocess
from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.benchmarks.vendors import batch, workspace
from accelbench.packages import nvidia_docker
from accelbench.packages.devices import accelerators_of
from accelbench.providers import abilities_of
from accelbench.remote.vm import Accelerators
from tests.lab import apt, gpu_machine
from tests.machines import open_vm

UUID = "GPU-0000000{}-0000-0000-0000-000000000000".format


@pytest.mark.parametrize(
    ("asked", "passed"),
    [
        ("run --rm --gpus all i --gpus all", "run --label=L --rm OURS i --gpus all"),
        ("run --gpus=all i", "run --label=L OURS i"),
        ("run --gpus device=1 i", "run --label=L --gpus device=1 i"),
        ("run -- i --gpus=all", "run --label=L -- i --gpus=all"),
        ("exec c train --gpus all", "exec c train --gpus all"),
    ],
)
def test_a_launchers_all_is_the_gpus_of_the_run(asked, passed):
    script = workspace._DOCKER.format(label="L", docker="echo", gpus="OURS")
    said = subprocess.check_output(["bash", "-c", script, "docker", *asked.split()], text=True)
    assert said.strip() == passed


def test_a_container_gets_only_the_gpus_of_the_run(host, tmp_path):
    gpu_machine.put_driver(host, gpu_machine.DRIVER)
    apt.put(host, "/run/pci/1/class", "0x030200\n")
    gpu_machine.set_gpus(host, {"0": {"minor": 1}, "1": {"minor": 0, "name": "NVIDIA L4"}})
    host.run("for name in 0 1 ctl; do mknod /dev/nvidia$name c 1 3; done")
    with open_vm(tmp_path, host.static_vm()) as vm:
        devices = [f"--device=/dev/nvidia{name}" for name in ("0", "1", "ctl")]
        assert nvidia_docker.run_arguments(vm) == ["--gpus=all", *devices]
        vm.abilities = abilities_of("Slurm")
        assert nvidia_docker.run_arguments(vm) == [f'--gpus="device={UUID(0)},{UUID(1)}"', *devices]

    host.path("/home/bench/.bashrc").write_text("export CUDA_VISIBLE_DEVICES=1\n")
    with open_vm(tmp_path, host.static_vm()) as vm:
        assert nvidia_docker.run_arguments(vm) == [f'--gpus="device={UUID(1)}"', *devices[::2]]
        assert accelerators_of(vm) == Accelerators("gpu", "NVIDIA L4", 1)
        with pytest.raises(errors.Config.InvalidValue, match="takes every GPU"):
            batch.BatchWorkspace._require_every_gpu(SimpleNamespace(_submission="It"), vm)

    host.path("/home/bench/.bashrc").write_text("export CUDA_VISIBLE_DEVICES=\n")
    with open_vm(tmp_path, host.static_vm()) as vm:
        assert accelerators_of(vm) is None
        with pytest.raises(errors.Config.InvalidValue, match="no GPU"):
            nvidia_docker.run_arguments(vm)


def test_a_client_is_installed_and_no_container_is_stopped(host, tmp_path):
    """As in Debian 13, the engine's package comes without the client."""
    client = '#!/bin/sh\ncase $1 in version) echo 26;; info) echo "{}";; ps) echo c1;; esac\n'
    apt.offer(host, "docker.io", {"/usr/sbin/dockerd": "#!/bin/sh\n"}, "99")
    apt.offer(host, "docker-cli", {"/usr/bin/docker": client}, "99")
    apt.put(host, "/usr/bin/nvidia-ctk", "#!/bin/sh\n")
    apt.put(host, "/usr/bin/systemctl", '#!/bin/sh\necho "$@" >>/tmp/asked\n')
    with open_vm(tmp_path, host.static_vm()) as vm:
        vm.installed_packages.add("nvidia_driver")
        with pytest.raises(errors.Setup.InvalidSetupError, match=r"stop its containers \(c1\)"):
            vm.Install("nvidia_docker")
    assert host.run("cat /tmp/asked") == "start docker\n"
