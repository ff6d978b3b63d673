"""What --check_machines does about a bad machine, wherever it comes from.

The check itself has its own tests. Here its answers are given.
"""

import json

import pytest

from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

CHECKED = """
    from accelbench.benchmarks.health import quick

    flags.DEFINE_list("bad", [], "For each check in turn, the position of a bad machine.")

    def marked(vm):
        return vm.TryRemoteCommand("test -e /tmp/checked")

    def install(spec):
        for vm in spec.vms:
            vm.labels["of_the_check"] = True

    def examine(spec):
        note(f"check {[int(marked(vm)) for vm in spec.vms]}")
        for vm in spec.vms:
            vm.RemoteCommand("touch /tmp/checked")
        bad = FLAGS.bad[spec.run_number :][:1]
        return {spec.vms[int(each)].name: ["GPU 3 is slow."] for each in bad}

    quick.install, quick.examine = install, examine

    def Run(spec):
        note(f"Run {[int(marked(vm)) for vm in spec.vms]}")
        return [Sample("answer", 42, "")]
"""
CLOUDS = ["GCP", "AWS"]


def checked(place, *flags):
    return [*place.pkb.module(CHECKED), *place.flags, "--check_machines", "--run_uri=r", *flags]


@pytest.mark.parametrize("place", CLOUDS, indirect=True)
def test_only_the_bad_machine_is_replaced(place, request):
    pkb, cloud = place.pkb, request.getfixturevalue(place.name.lower())
    flags = checked(place, "--num_vms=2", "--bad=1", "--retries=1")
    done = pkb(*flags, "--run_stage=provision")
    assert "pkb-r-1: GPU 3 is slow." in done.stderr
    pkb(*flags, "--run_stage=prepare,run,cleanup,teardown")
    assert pkb.notes() == ["check [0, 0]", "check [1, 0]", "Prepare", "Run [1, 1]", "Cleanup"]
    names = sorted(each.name for each in cloud.created("instance"))
    assert names == ["pkb-r-0", "pkb-r-1", "pkb-r-1"]
    [answer] = pkb.samples("answer")
    assert "of_the_check" not in answer["labels"]
    [hourly], [cost] = pkb.values("hourly_price"), pkb.values("cost")
    assert cost >= 3 * hourly / 2 / 60 * 0.999  # Each of the three is billed its first minute.


@pytest.mark.parametrize("place", ["GCP"], indirect=True)
def test_each_replacement_uses_a_retry(place, gcp):
    place.pkb(*checked(place, "--num_vms=2", "--bad=1,0", "--retries=1"), status=1)
    assert place.pkb.notes() == ["check [0, 0]", "check [1, 0]"]
    [status] = place.pkb.statuses()
    assert status["failed_substatus"] == "KNOWN_INTERMITTENT"
    assert "pkb-r-0: GPU 3 is slow." in status["status_detail"]
    assert len(gcp.created("instance")) == 3


@pytest.mark.parametrize("place", ["GCP"], indirect=True)
def test_a_signal_during_the_replacement_leaves_nothing(place, gcp):
    process = place.pkb.start(*checked(place, "--num_vms=2", "--bad=1", "--retries=1"))
    wait_until(lambda: len(gcp.created("instance")) == 3, seconds=120)
    process.terminate()
    place.pkb.finish(process, status=1)
    assert place.pkb.statuses()[0]["failed_substatus"] == "PROCESS_KILLED"


@pytest.mark.parametrize("place", ["Slurm"], indirect=True)
def test_the_next_job_leaves_out_the_bad_node(place, cluster):
    place.pkb(*checked(place, "--bad=0", "--retries=1"))
    assert place.pkb.notes()[:2] == ["check [0]", "check [0]"]
    jobs = cluster.run("squeue -h -t all --sort=i -o '%N %x'").splitlines()
    [bad], [good, left_out] = (line.replace("(null)", "").split() for line in jobs)
    assert good != bad == left_out


@pytest.mark.parametrize("place", ["Kubernetes"], indirect=True)
def test_the_next_pods_keep_off_the_bad_node(place, kubernetes):
    place.pkb(*checked(place, "--num_vms=2", "--bad=1", "--retries=1"))
    assert place.pkb.notes() == ["check [0, 0]", "check [0, 0]", "Prepare", "Run [1, 1]", "Cleanup"]
    first, second = kubernetes.pods[:2], kubernetes.pods[2:]
    [bad] = (pod.node.name for pod in first if pod.name.split("-")[-2] == "1")
    assert {pod.node.name for pod in second} == set(kubernetes.nodes) - {bad}
    for pod in second:  # The scheduler may have chosen those by chance.
        assert bad in json.dumps(pod.manifest["spec"]["affinity"]["nodeAffinity"])


def test_a_bad_machine_of_ones_own_runs_no_benchmark(pkb):
    done = pkb(*pkb.module(CHECKED), "--cloud=Local", "--check_machines", "--bad=0", status=1)
    assert "Prepare" not in pkb.notes()
    assert "GPU 3 is slow." in done.stderr
    assert "--retries" not in done.stderr


def test_the_plan_has_time_for_the_check(pkb):
    def minutes(*flags):
        plan = pkb("--benchmarks=mlperf", "--project=p", "--dry_run", "--format=json", *flags)
        return json.loads(plan.stdout)["runs"][0]["expected_minutes"]

    assert minutes("--check_machines") > minutes()
