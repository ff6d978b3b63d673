"""Real Slurm, and a stand-in for Enroot that does enter its containers."""

import sys

import pytest

from accelbench import errors, runtimes
from accelbench.config.settings import Software
from accelbench.runtimes.enroot import Enroot
from tests.lab import apt, enroot, gpu_machine, inference, require
from tests.lab.image import WHEELS
from tests.machines import open_vm
from tests.runtimes import contract

KEY = "Nothing-Shows-This-0123"


@pytest.fixture
def with_onnx_runtime():
    """It comes before the lab, which has no way to the packages."""
    require(sys.version_info[:2] == (3, 11), "needs the Python that the lab's hosts have")
    inference.graph("small")
    return inference.python().parent.parent


@pytest.mark.slow
def test_an_image_from_ngc_on_slurm(pkb, with_onnx_runtime, cluster, monkeypatch):
    image = "nvcr.io/team/python:1"
    for node in cluster.nodes:
        enroot.install(node)
        apt.put(node, "/srv/web/nvcr.io/.login", f"login $oauthtoken password {KEY}")
        node.path("/srv/web/nvcr.io/team").symlink_to("/home/bench/registry")
    enroot.write_image(cluster.home / "registry/python:1", with_onnx_runtime)
    monkeypatch.setenv("NGC_API_KEY", KEY)
    flags = [*contract.example(pkb), *cluster.flags, "--num_vms=2", "--log_level=debug"]
    done = pkb(*flags, f"--container_image={image}")

    [sample] = pkb.samples("sort_time")
    assert sample["labels"].items() >= {"container_image": image, "enroot_version": "4.1.2"}.items()
    assert len(list(cluster.home.glob(".cache/accelbench/data/images/*/*.sqsh"))) == 1
    for node in cluster.nodes:
        assert not node.run("rm -r /srv/web; ls /tmp/containers")
    contract.check_no_trace([KEY], cluster.nodes, pkb, done)

    # Our own workloads take the image that is there, with no registry to ask.
    pkb.temp_dir = pkb.folder / "training"
    in_image = [*cluster.flags, f"--container_image={image}", f"--workload_wheels={WHEELS}"]
    said = pkb("--benchmarks=mnist", *in_image, status=1).stderr
    assert f"python3 in {image} lacks" in said
    assert "jax>=" in said

    pkb.temp_dir = pkb.folder / "inference"
    model = [f"--mlperf_inference_onnx={inference.graph('small')}", "--mlperf_inference_threads=1"]
    pkb("--benchmarks=mlperf_inference", *in_image, *model, "--mlperf_inference_seconds=0.5")
    assert pkb.samples("latency")[0]["labels"]["container_image"] == image
    assert not list(cluster.home.glob(".cache/accelbench/environments/inference*"))


@pytest.mark.slow
def test_programs_in_an_image_file(host, tmp_path):
    enroot.write_image(host.path("/srv/python.sqsh"))
    with open_vm(tmp_path, host.static_vm(), Software()) as vm:
        with pytest.raises(errors.Setup.MissingExecutableError, match="needs Enroot"):
            Enroot(vm, "/srv/python.sqsh").install()
        enroot.install(host)
        with pytest.raises(errors.Config.InvalidValue, match="no SquashFS image /etc/hosts"):
            Enroot(vm, "/etc/hosts").install()
        with pytest.raises(errors.CommandError, match="is private, set NGC_API_KEY"):
            Enroot(vm, "nvcr.io/absent").install()

        (runtime := Enroot(vm, "/srv/python.sqsh")).install()
        contract.check_programs(runtime)
        contract.check_container(runtime)
        show = runtimes.Program(["sh", "-c", "echo $PWD $PMI_RANK $OTHER $NVIDIA_VISIBLE_DEVICES"])
        said, _ = vm.RemoteCommand(runtime.command(show), env={"PMI_RANK": "3", "OTHER": "1"})
        assert said == "/workspace 3 void\n"
        runtime.clean_up()
        assert not host.run("ls /tmp/containers")

    gpu_machine.put_driver(host, gpu_machine.DRIVER)
    host.path("/home/bench/.bashrc").write_text("export CUDA_VISIBLE_DEVICES=0\n")
    with open_vm(tmp_path, host.static_vm()) as vm:
        (runtime := Enroot(vm, "/srv/python.sqsh")).install()
        names = ["NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"]
        uuid = "GPU-00000000-0000-0000-0000-000000000000"
        assert contract.output(runtime, "printenv", *names).split() == [
            uuid,
            uuid,
            "compute,utility",
        ]
