"""Whole runs whose streams, API server, credentials, pods or controller fail under them."""

import pytest

from tests.lab.gpu_machine import put_driver
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

QUICK = ["--ssh_server_alive_interval=0.5", "--ssh_server_alive_count_max=6"]
DOES_EVERYTHING = '''
from concurrent.futures import ThreadPoolExecutor
from accelbench.remote import services

COUNT = """echo started >>/tmp/starts
n=0; until [ -e /tmp/go ]; do echo $((n += 1)); sleep 0.02; done; echo $n >&2"""

def copy_to_and_fro(vm):
    while not vm.TryRemoteCommand("test -e /tmp/go", timeout=1):
        (HERE / "sent").write_bytes(os.urandom(2 << 20))
        vm.PushFile(HERE / "sent", "/tmp/copy")
        vm.PullFile(HERE / "back", "/tmp/copy")
        assert (HERE / "back").read_bytes() == (HERE / "sent").read_bytes()
        note("copied")

def Run(spec):
    [vm] = spec.vms
    services.start(vm, "server", ["sleep", "600"])
    with ThreadPoolExecutor() as executor:
        calls = [executor.submit(run, COUNT) for run in (vm.RemoteCommand, vm.RobustRemoteCommand)]
        copy_to_and_fro(vm)
    for stdout, count in (call.result() for call in calls):
        assert stdout.split() == [str(n + 1) for n in range(int(count))]
    assert services.is_running(vm, "server")
    return [Sample("starts", len(vm.RemoteCommand("cat /tmp/starts")[0].split()), "")]
'''
WAITS = """
def Prepare(spec):
    spec.vms[0].RemoteCommand("echo 7 >answer")

def Run(spec):
    command = "echo started >>/tmp/starts; until [ -e /tmp/go ]; do sleep 0.05; done"
    if (HERE / "plain").exists():
        spec.vms[0].RemoteCommand(command)
    else:
        spec.vms[0].RobustRemoteCommand(command, name="wait")
    said, _ = spec.vms[0].RemoteCommand("cat answer; wc -l </tmp/starts")
    return [Sample(name, value, "") for name, value in zip(("answer", "starts"), said.split())]
Resume = Run
"""
KILLS_ITSELF = """
def Prepare(spec):
    try:
        spec.vms[0].RemoteCommand("kill -KILL $$")
    except errors.CommandError as error:
        note(error)
"""


@pytest.fixture
def flags(kubernetes, pkb):
    kubernetes.add_node()
    return [*kubernetes.flags, *pkb.module(WAITS), "--run_uri=r"]


def pod_at_work(kubernetes, process, number=0):
    def has_started():
        assert process.poll() is None, process.communicate()
        pods = kubernetes.pods[number:]
        return pods and pods[0].is_running and pods[0].path("/tmp/starts").exists()

    wait_until(has_started, 90)
    return kubernetes.pods[number]


def agents_in(pod):
    return pod.run("ps -eo args").count("accelbench-agent\n")


def test_cuts_an_expired_token_and_a_restart_lose_nothing_and_repeat_nothing(kubernetes, pkb):
    kubernetes.add_node(resources={"nvidia.com/gpu": 1})
    kubernetes.kubelet.on_start = lambda pod: put_driver(pod, "570.1")
    kubernetes.user.use_plug_in()
    gpu = ["--gpu_count=1", "--telemetry_seconds=1"]
    process = pkb.start(*kubernetes.flags, *pkb.module(DOES_EVERYTHING), *QUICK, *gpu)
    pod = pod_at_work(kubernetes, process)

    def goes_on():
        earlier = len(pkb.notes())
        wait_until(lambda: len(pkb.notes()) > earlier + 1 or process.poll() is not None, 60)
        assert process.poll() is None, process.communicate()

    goes_on()
    agents = agents_in(pod)
    for fault in (pod.cut_streams, pod.cut_streams, pod.freeze_streams):
        fault()
        goes_on()
    wait_until(lambda: agents_in(pod) == agents)

    kubernetes.restart_api_server()
    goes_on()

    logins = kubernetes.user.plug_in_calls
    kubernetes.user.expire_token()
    pod.cut_streams()
    goes_on()
    assert kubernetes.user.plug_in_calls > logins

    pod.path("/tmp/go").touch()
    pkb.finish(process)
    assert pkb.values("starts") == [2]
    assert len(kubernetes.kubelet.execs) >= 6
    assert pkb.values("gpu_utilization")
    assert "A machine was out of reach for" in pkb.samples("starts")[0]["labels"]["warning"]


def test_an_evicted_or_preempted_pod_is_interrupted_and_tried_again(kubernetes, pkb, flags):
    process = pkb.start(*flags, "--retries=3", "--retry_substatuses=INTERRUPTED")
    pod_at_work(kubernetes, process, 0).evict()
    pod = pod_at_work(kubernetes, process, 1)
    pkb.write("plain", "")
    pod.preempt()
    pod_at_work(kubernetes, process, 2).evict_for_pressure()
    pod_at_work(kubernetes, process, 3).path("/tmp/go").touch()
    said = pkb.finish(process).stderr
    assert (pkb.values("answer"), pkb.values("starts")) == ([7], [1])
    for pod, how in zip(kubernetes.pods, ("evicted", "preempted", "evicted"), strict=False):
        assert f"Pod {pod.name} on node-0 was {how}" in said


def test_a_pod_that_is_killed_for_memory_says_so(kubernetes, pkb, flags):
    pkb.write("plain", "")
    process = pkb.start(*flags, "--k8s_memory=1Gi", "--retries=1")
    pod_at_work(kubernetes, process).run_out_of_memory()
    pkb.finish(process, status=1)
    [status] = pkb.statuses()
    assert "was killed for memory (OOMKilled)" in status["status_detail"]
    assert len(kubernetes.pods) == 1


def test_a_command_that_is_killed_for_memory_in_a_living_pod_says_so(kubernetes, pkb, flags):
    """As with version 1 of control groups. The kernel's counter is a stand-in."""
    count = """cd /sys/fs/cgroup; mkdir -p memory
        printf 'oom 1\\noom_kill %d\\n' {} | tee memory.events memory/memory.oom_control"""
    mount = "mount -t tmpfs tmpfs /sys/fs/cgroup; "
    kubernetes.kubelet.on_start = lambda pod: pod.run(mount + count.format(3))
    pkb.module(WAITS + KILLS_ITSELF)
    process = pkb.start(*flags)
    pod = pod_at_work(kubernetes, process)
    assert pkb.notes()[0].endswith("failed with exit status 137.")
    pod.run(count.format(4) + "; pkill -KILL -f '^bash --norc -c echo started'")
    pkb.finish(process, status=1)
    assert "was killed by the kernel for want of memory" in pkb.statuses()[0]["status_detail"]


def test_stages_and_a_resumed_run_come_back_to_the_pod_and_its_job(kubernetes, pkb, flags):
    kubernetes.user.use_certificate()
    pkb(*flags, "--run_stage=provision,prepare")
    [pod] = kubernetes.pods
    wait_until(lambda: not agents_in(pod))

    process = pkb.start(*flags, "--run_stage=run")
    pod_at_work(kubernetes, process)
    agents = agents_in(pod)
    pod.freeze_streams()  # As when the controller's machine loses its power.
    process.kill()
    process.communicate()

    process = pkb.start("resume", "--run_uri=r")
    log = pkb.run_folder / "pkb.log"
    wait_until(lambda: log.read_text().count("(detached;") == 2, 60)
    wait_until(lambda: agents_in(pod) == agents)
    pod.path("/tmp/go").touch()
    pkb.finish(process)
    assert (pkb.values("answer"), pkb.values("starts")) == ([7], [1])
