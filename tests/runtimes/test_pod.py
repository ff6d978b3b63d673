"""Programs on a machine that is itself a container. tests/providers/kubernetes has real pods."""

from dataclasses import replace

import pytest

from accelbench import errors, runtimes
from accelbench.launch.service import Service
from accelbench.packages import cached_folder, devices, os_packages, peer_ssh
from accelbench.remote import services
from accelbench.remote.vm import Accelerators
from accelbench.runtimes import Mount, Program
from tests.machines import open_pod
from tests.runtimes import contract


@pytest.fixture
def vm(host, tmp_path):
    with open_pod(tmp_path, host) as pod:
        yield pod


@pytest.fixture
def runtime(vm):
    chosen = runtimes.choose(vm, image=vm.image)
    chosen.install()
    return chosen


def test_programs_get_their_words_variables_and_gpus(vm, runtime):
    contract.check_programs(runtime)
    assert vm.labels["container_image"] == vm.image

    show = ("sh", "-c", 'printf %s "${CUDA_VISIBLE_DEVICES-all}"')
    assert contract.output(runtime, *show) == "all"
    assert contract.output(replace(runtime, gpus=()), *show) == ""
    two = replace(runtime, gpus=["GPU-a", "GPU-b"])
    assert contract.output(two, *show) == "GPU-a,GPU-b"
    assert contract.output(two, *show, env={"CUDA_VISIBLE_DEVICES": "GPU-b"}) == "GPU-b"

    with pytest.raises(errors.Config.InvalidValue, match=r"runs team/image, .* runtimes\.check"):
        runtimes.choose(vm, image="another").install()


def test_a_mount_is_a_link_until_teardown_and_hides_nothing_on_a_volume(host, vm, runtime):
    host.run("""
        mkdir -p /opt/mine/{work,ours,volume} && cd /opt/mine && mount -t tmpfs none volume
        mkdir volume/{full,empty} && touch work/of-the-image ours/copy volume/full/kept
        ln -s full volume/link && chown -hR bench . && mkdir /opt/of-root
    """)
    names = "work", "new folder/deep", "volume/empty", "volume/link"
    targets = [f"/opt/mine/{name}" for name in names]
    mounts = [Mount("/opt/mine/ours", target) for target in targets]
    for _ in range(2):
        said = contract.output(runtime, "find", "-H", *targets, "-type", "f", writes=mounts)
        assert said.splitlines() == [f"{target}/copy" for target in targets]

    for source, target, cause in [
        ("/opt/mine/ours", "/opt/mine/volume/full", "on a volume"),
        ("/opt/mine/ours", "/opt/of-root", "Permission denied"),
        ("/opt/mine/typo", "/opt/mine/other", "There is no /opt/mine/typo"),
    ]:
        with pytest.raises(errors.Setup.InvalidSetupError, match=f"{target} .*{cause}"):
            runtime.command(Program(["true"], reads=[Mount(source, target)]))

    vm.transport.stop_all(tidy_up=True)
    assert sorted(host.run("cd /opt/mine; find ! -type d").split()) == [
        "./ours/copy",
        "./volume/full/kept",
        "./volume/link",
        "./work/of-the-image",
    ]
    assert host.run("cd /opt/mine/volume; readlink link; ls") == "full\nempty\nfull\nlink\n"


def test_its_own_server_is_not_taken_for_a_stranger_by_the_id_that_it_has_on_the_node(vm, runtime):
    on_the_node = ["4194303"]
    assert not services.own_processes(vm, on_the_node)
    server = Program(["sh", "-c", "touch /tmp/up; exec sleep 600"])
    with Service(runtime, "server").start(server, ready=["test", "-e", "/tmp/up"]):
        assert services.own_processes(vm, on_the_node) == {"4194303"}


def test_gpus_that_were_promised_and_not_handed_over_are_an_error(vm):
    vm.accelerators = Accelerators("gpu", "h100", 8)
    with pytest.raises(errors.Setup.InvalidSetupError, match="runtime class"):
        devices.accelerators_of(vm)


def test_a_cache_keeps_the_builds_of_two_images_apart(vm):
    def build():
        return cached_folder.ensure(vm, "tool", ["1.0"], lambda folder: ["mkdir", folder])

    first = build()
    assert build() == first
    vm.image = "another"
    assert build() != first


def test_what_a_pod_cannot_do_is_said(vm):
    with pytest.raises(errors.Setup.InvalidSetupError, match="image team/image has to bring sl"):
        os_packages.install(vm, ["sl"])
    with pytest.raises(errors.Config.InvalidValue, match="AuthenticateVm does not work"):
        peer_ssh.grant(vm, [vm])
