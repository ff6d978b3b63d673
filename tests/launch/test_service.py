"""A service: its readiness, its death, its stop, and its processes on a GPU."""

import re
import socket
import sys

import pytest

from accelbench import errors
from accelbench.launch.service import Service, answers
from accelbench.runtimes import Program, Runtime
from tests.driver import ROOT
from tests.lab import docker_image, gpu_machine
from tests.lab.waiting import wait_until
from tests.machines import open_vm
from tests.runtimes import contract

# The process on the GPU has lost its variables, as one that sets its title has.
ON_A_GPU = """
from accelbench import runtimes
from accelbench.launch.service import Service
from accelbench.runtimes import Program

SERVER = '''
env -i sleep 4321 &
touch "$ACCELBENCH_RUN/up"
wait
'''
LIST = '''
pid=$(pgrep -xf "sleep 4321")
printf '{"processes": [["0", "%s", "server"]%s]}' $pid "$0" | sudo tee /var/lib/gpus.json
'''
flags.DEFINE_string("others", "", "More processes on the GPUs.")

def Prepare(spec):
    vm = spec.vms[0]
    runtimes.install(spec, [runtime := runtimes.choose(vm)])
    ready = 'test -e "$ACCELBENCH_RUN/up"'
    Service(runtime, "server").start(Program(["bash", "-c", SERVER]), ready=ready)
    vm.RemoteCommand(["bash", "-c", LIST, FLAGS.others])

def Run(spec):
    Service(runtimes.choose(spec.vms[0]), "server").check()
    return [Sample("served", 1, "")]
"""


@pytest.fixture
def runtime(tmp_path):
    with open_vm(tmp_path) as vm:
        yield Runtime(vm)
        vm.transport.stop_all(tidy_up=True)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def web_server(port):
    return Program([sys.executable, "-um", "http.server", "-b", "127.0.0.1", str(port)])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_it_answers_once_started_and_leaves_its_output_when_stopped(runtime, port):
    ready = answers(f"http://127.0.0.1:{port}/")
    with Service(runtime, "web").start(web_server(port), ready=ready):
        assert is_listening(port)
        Service(runtime, "web").start(Program(["false"]), ready=ready)  # It rejoins.
        with pytest.raises(errors.Setup.InvalidSetupError, match="before it was started"):
            Service(runtime, "rival").start(web_server(port), ready=ready)
        runtime.vm.collect_jobs()  # A resumed run does not wait for it.
    assert not is_listening(port)
    [log] = runtime.vm.output_folder.glob("*service*.stdout")
    assert "Serving HTTP" in log.read_text()

    Service(runtime, "web").stop()
    Service(runtime, "web").start(web_server(port), ready=ready)
    runtime.vm.transport.stop_all(tidy_up=True)
    assert not is_listening(port)


@pytest.mark.parametrize(
    ("ending", "how", "status"),
    [("exit 3", "failed with exit status 3", 3), ("", "exited", 0), ("kill -9 $$", "SIGKILL", 137)],
)
def test_one_that_dies_early_fails_at_once_with_its_last_output(runtime, ending, how, status):
    program = Program(["bash", "-c", f"echo loading; echo no such model >&2; {ending}"])
    with pytest.raises(errors.CommandError, match=f"{how}.* before it was ready") as caught:
        Service(runtime, "llm").start(program, ready="false", timeout=3600)
    assert caught.value.exit_status == status
    assert str(caught.value).endswith("\n  loading\n  no such model")


def test_one_that_is_never_ready_is_stopped(runtime, port):
    ready = answers(f"http://127.0.0.1:{port}/absent")
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError, match="not ready after 1 s"):
        Service(runtime, "web").start(web_server(port), ready=ready, timeout=1)
    assert not is_listening(port)


def test_its_death_is_reported_in_place_of_its_clients_failure(runtime, tmp_path):
    script = "touch up; until [ -e die ]; do sleep 0.02; done; echo out of memory >&2; exit 1"
    program = Program(["bash", "-c", script], cwd=str(tmp_path))
    service = Service(runtime, "llm").start(program, ready=["test", "-e", tmp_path / "up"])

    def client():
        (tmp_path / "die").touch()
        wait_until(lambda: not runtime.vm.transport.is_service_running("llm"))
        raise ConnectionRefusedError

    with pytest.raises(errors.CommandError, match=r"in use\.\n  out of memory"), service:
        client()


def test_the_manuals_example(pkb, port):
    flags = contract.example(pkb)
    section = (ROOT / "docs/benchmarks.md").read_text().partition("\n## Services\n")[2]
    run = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1].replace("8731", str(port))
    with (pkb.folder / f"{contract.EXAMPLE}.py").open("a") as module:
        module.write(run)
    pkb(*flags, "--cloud=Local")
    assert pkb.values("request_time")[0] > 0
    assert not is_listening(port)


@pytest.mark.slow
def test_the_gpu_checks_know_it_as_ours_and_teardown_stops_it(pkb, host):
    gpu_machine.equip(host, gpus=1, has_driver=True)
    flags = [*pkb.module(ON_A_GPU), pkb.on_hosts(host.static_vm()), "--gpu_health_check=fail"]
    said = pkb(*flags, '--others=, ["0", "1", "miner"]', status=1).stderr
    assert "in use by process 1 (miner)" in said
    assert "(server)" not in said
    assert not host.has_process("sleep 4321")

    image = docker_image.provide([host], "true")
    assert "served" in pkb(*flags, f"--container_image={image}").stdout
    assert not host.has_process("sleep 4321")
    assert not host.run("docker ps --all --quiet")
