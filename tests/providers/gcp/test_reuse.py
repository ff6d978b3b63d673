"""`--reuse_machines` against the test server, from the command to the samples."""

import json
import signal
import time

import pytest

from accelbench.results.history.labels import SERIES_KEYS
from tests.lab import gpu_machine
from tests.lab.gcp import replies
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

L4, REUSE = "--machine_type=g2-standard-4", "--reuse_machines"
SWEEP = """
    flags.DEFINE_integer("batch", 0, "")
    def Prepare(spec): note(f"Prepare {FLAGS.batch}")
    def Run(spec): return [Sample("answer", FLAGS.batch, "")]
    def Cleanup(spec): note(f"Cleanup {FLAGS.batch}")
"""
LEAVES_A_MESS = """
    def Run(spec):
        [vm] = spec.vms
        looks = "ls -d model /scratch/out /tmp/pkb/log /data/kept; pgrep -fx 'sleep 999'"
        found, _ = vm.RemoteCommand(looks, ignore_failure=True)
        limit, _ = vm.RemoteCommand("nvidia-smi --query-gpu=power.limit --format=csv,noheader")
        vm.RemoteCommand("sudo mkdir model; touch /scratch/out /tmp/pkb/log /data/kept")
        vm.RemoteCommand("setsid sleep 999 &>/dev/null &")
        job, _ = vm.RobustRemoteCommand(f"echo {FLAGS.batch}", name="train")
        vm.AllowPort(8000)
        assert not hasattr(vm, "mine")
        vm.mine = vm.labels[f"of_{FLAGS.batch}"] = True
        return [
            Sample("answer", job, "", {"found": found, "watts": limit.split(".")[0]}),
            Sample("boot", vm.bootable_time - vm.create_start_time, "seconds"),
        ]
"""
WAITS_IN_THE_SECOND = """
    def Run(spec):
        if FLAGS.batch == 2:
            note("Run 2")
            spec.vms[0].RobustRemoteCommand("until [ -e /tmp/go ]; do sleep 0.05; done", name="w")
        return [Sample("answer", FLAGS.batch, "")]
    Resume = Run
"""
QUICK = [
    "--ssh_server_alive_interval=0.25",
    "--ssh_server_alive_count_max=8",
    "--ssh_connect_timeout=1",
]


def sweep(pkb, body="", points=3, **config):
    matrix = {"flag_matrix": "m", "flag_matrix_defs": {"m": {"batch": [*range(1, points + 1)]}}}
    path = pkb.write("sweep.yaml", {"probe": config or matrix})
    return [*pkb.module(SWEEP + body), f"--benchmark_config_file={path}", L4, REUSE]


def deadlines(gcp):
    schedules = (each.body["scheduling"] for each in gcp.created("instance"))
    return [int(schedule["maxRunDuration"]["seconds"]) for schedule in schedules]


def statuses(pkb):
    return [line.get("failed_substatus", line["status"]) for line in pkb.statuses()]


def machines(pkb):
    """The number of the machine that each answer came from."""
    return [int(each["labels"]["vm_names"][-1]) for each in pkb.samples("answer")]


def bills(pkb):
    states = (json.loads(path.read_text()) for path in sorted(pkb.run_folder.glob("*/state.json")))
    return [bill for state in states for bill in state["bills"].values()]


def whole_bill(pkb):
    """Of one machine, from the request to its deletion, and for at least a minute."""
    shares = bills(pkb)
    return shares[0]["hourly"] * max(shares[-1]["end"] - shares[0]["start"], 60) / 3600


def first_host(gcp):
    return next(iter(gcp.hosts.values()))[0]


def test_four_points_take_turns_on_one_machine_and_divide_its_bill(pkb, gcp):
    def on_boot(host, machine):
        gpu_machine.put_driver(host, gpu_machine.DRIVER)
        gpu_machine.attach_disks(host, ["data-0-0"])

    gcp.on_boot, times = on_boot, {}
    gcp.after = lambda call: times.setdefault(call.rpartition("compute.")[2], time.time())
    disk = {"GCP": {"disk_size": 10, "mount_point": "/scratch"}}
    axes = {"batch": [1, 2, 3, 4], "gpu_power_limit": [300, None, None, None]}
    flags = sweep(
        pkb,
        LEAVES_A_MESS,
        flag_zip="z",
        flag_zip_defs={"z": axes},
        vm_groups={"default": {"disk_spec": disk}},
    )
    pkb(*flags, "--timeout_minutes=10", "--timing_measurements=runtimes")

    assert deadlines(gcp) == [4 * 600]
    assert pkb.notes() == [f"{step} {n}" for n in (1, 2, 3, 4) for step in ("Prepare", "Cleanup")]
    assert pkb.values("answer") == [1, 2, 3, 4]
    labels = [each["labels"] for each in pkb.samples("answer")]
    assert [each["found"] for each in labels] == ["", *["/data/kept\n"] * 3]
    assert [each["watts"] for each in labels] == ["300", "700", "700", "700"]
    assert [[k for k in each if k.startswith("of_")] for each in labels] == [
        [f"of_{n}"] for n in (1, 2, 3, 4)
    ]
    assert [each.get("reused_machines") for each in labels] == [None, "True", "True", "True"]
    assert len({each[SERIES_KEYS] for each in labels[1:]}) == 1
    assert "reused_machines" not in labels[1][SERIES_KEYS]
    assert labels[1].keys() - labels[0].keys() == {"reused_machines", "of_2"}
    for once in ("boot", "Resource Provisioning Runtime", "Resource Teardown Runtime"):
        assert len(pkb.values(once)) == 1
    assert len(pkb.values("End to End Runtime")) == 4

    shares = bills(pkb)
    assert [each["start"] for each in shares[1:]] == [each["end"] for each in shares[:-1]]
    assert shares[-1]["end"] > times["instances.delete"]
    held = shares[-1]["end"] - shares[0]["start"]
    assert len(pkb.values("cost")) == 4
    assert sum(pkb.values("cost")) == pytest.approx(whole_bill(pkb))
    assert sum(pkb.values("billed_time")) == pytest.approx(held, abs=4)


def test_a_yaml_benchmark_takes_turns_and_a_disk_at_data_keeps_what_is_staged(pkb, gcp):
    gcp.on_boot = lambda host, machine: gpu_machine.attach_disks(host, ["data-0-0"])
    job = {
        "name": "probe",
        "options": {"batch": 0},
        "setup": "mkdir built && echo >>/data/turns",
        "command": 'echo "turn $(wc -l </data/turns) of $batch"',
        "metrics": {"answer": {"pattern": r"turn (\d+) of"}},
    }
    config = {
        "flag_matrix": "m",
        "flag_matrix_defs": {"m": {"probe_batch": [1, 2]}},
        "vm_groups": {"default": {"disk_spec": {"GCP": {"disk_size": 10, "mount_point": "/data"}}}},
    }
    module = f"--benchmark_modules={pkb.write('job.yaml', job)}"
    pkb(module, f"--benchmark_config_file={pkb.write('sweep.yaml', {'probe': config})}", REUSE)
    assert (pkb.values("answer"), machines(pkb)) == ([1, 2], [0, 0])


def test_the_hosts_of_a_tpu_slice_are_passed_on_together(pkb, gcp):
    body = "    def Run(spec): return [Sample('answer', len(spec.vms), '')]"
    flags = [flag for flag in sweep(pkb, body, points=2) if flag != L4]
    pkb(*flags, "--tpu_type=v4-16")
    assert pkb.values("answer") == [2, 2]
    assert [each["labels"].get("reused_machines") for each in pkb.samples("answer")] == [
        None,
        "True",
    ]
    assert sum(pkb.values("cost")) == pytest.approx(whole_bill(pkb))


def test_runs_that_want_the_same_go_together_and_a_boot_is_timed_once(pkb, gcp):
    runs = [{"cluster_boot": {"flags": {"num_vms": count}}} for count in (2, 1, 2)]
    said = pkb(f"--benchmark_config_file={pkb.write('runs.yaml', {'benchmarks': runs})}", REUSE)
    made = [each.name[-1] for each in gcp.created("instance")]
    assert (sorted(made[:2]), made[2:]) == (["0", "1"], ["2"])
    assert len(pkb.values("Boot Time")) == 3
    assert "no boot to time" in said.stderr
    assert statuses(pkb) == ["SUCCEEDED"] * 3


@pytest.mark.parametrize(
    ("function", "expected", "seconds"),
    [
        ("Run", [0, 0], [1800]),
        ("Prepare", [1, 1], [1800, 1200]),
        ("Cleanup", [0, 1, 1], [1800, 1200]),
    ],
)
def test_only_a_failure_of_run_itself_leaves_the_machines_fit(
    pkb, gcp, function, expected, seconds
):
    fails = f"""
    sound = {function}
    def {function}(spec):
        spec.vms[0].RemoteCommand(f"test {{FLAGS.batch}} != 1")
        return sound(spec)
    """
    pkb(*sweep(pkb, fails), "--timeout_minutes=10", status=1)
    assert statuses(pkb) == ["UNCATEGORIZED", "SUCCEEDED", "SUCCEEDED"]
    assert (machines(pkb), deadlines(gcp)) == (expected, seconds)


@pytest.mark.parametrize("fault", ["sick GPU", "preemption", "mounted share"])
def test_what_the_check_between_turns_finds_fails_no_run(pkb, gcp, fault):
    gcp.on_boot = lambda host, machine: gpu_machine.put_driver(host, gpu_machine.DRIVER)
    waits = """
    def Cleanup(spec):
        note("Cleanup")
        while not (HERE / "go").exists(): time.sleep(0.02)
    """
    process = pkb.start(*sweep(pkb, waits, points=2), *QUICK, "--gce_preemptible_vms")
    wait_until(lambda: "Cleanup" in pkb.notes(), seconds=120)
    host, survivors = first_host(gcp), []
    if fault == "sick GPU":
        gpu_machine.set_gpus(host, {"all": {"ecc.errors.uncorrected.volatile.total": "2"}})
    elif fault == "preemption":
        gcp.preempt_all()
    else:
        host.run("cd /tmp/pkb; mkdir share; mount -t tmpfs tmpfs share; touch share/theirs")
        gcp.before = lambda call: (
            call.endswith("instances.delete")
            and not survivors
            and survivors.append(host.path("/tmp/pkb/share/theirs").exists())
        )
    pkb.write("go", "")
    assert "probe1 does not get these machines" in pkb.finish(process).stderr
    assert machines(pkb) == [0, 1]
    assert survivors == [True] * (fault == "mounted share")


def test_a_retry_gets_new_machines_and_the_later_turns_follow_it(pkb, gcp):
    flags = [*sweep(pkb, WAITS_IN_THE_SECOND), *QUICK, "--timeout_minutes=10", "--retries=1"]
    process = pkb.start(*flags, "--gce_preemptible_vms", "--max_cost_usd=5")
    wait_until(lambda: "Run 2" in pkb.notes(), seconds=120)
    gcp.on_boot = lambda host, machine: host.path("/tmp/go").touch()
    gcp.preempt_all()
    pkb.finish(process)
    assert (machines(pkb), deadlines(gcp)) == ([0, 1, 1], [1800, 1200])


def test_machines_that_cannot_be_deleted_use_up_the_cap(pkb, gcp):
    def before(call):
        if call.endswith("instances.delete"):
            raise replies.forbidden()

    gcp.before = before
    flags = sweep(pkb, "    def Cleanup(spec): raise errors.Error('No.')")
    pkb(*flags, "--max_cost_usd=1", status=1)
    assert statuses(pkb) == ["UNCATEGORIZED", "SKIPPED", "SKIPPED"]
    assert "--max_cost_usd" in pkb.statuses()[1]["status_detail"]
    [seconds] = deadlines(gcp)
    assert 0.9 < seconds * bills(pkb)[0]["most_hourly"] / 3600 <= 1
    gcp.before = lambda call: None
    pkb("sweep", "--delete")


def interrupted(number, where):
    """The controller sends itself the signal just after that function's first call."""
    return f"""
    from accelbench.runner import handover
    def interrupted(*arguments, real=handover.{where}):
        real(*arguments)
        os.kill(os.getpid(), {number:d})
    handover.{where} = interrupted
    """


@pytest.mark.parametrize(("where", "second"), [("reset", "SKIPPED"), ("pass_on", "PROCESS_KILLED")])
def test_a_signal_between_turns_gives_the_machines_back(pkb, gcp, where, second):
    pkb(*sweep(pkb, interrupted(signal.SIGTERM, where)), status=1)
    assert statuses(pkb) == ["SUCCEEDED", second, "SKIPPED"]
    assert sum(pkb.values("cost")) == pytest.approx(whole_bill(pkb))


@pytest.mark.parametrize(
    ("where", "command", "status"),
    [
        ("reset", ["resume"], 0),
        ("pass_on", ["resume"], 1),
        ("pass_on", ["--run_stage=teardown"], 0),
        ("pass_on", ["sweep", "--delete", "--run_uri=cut"], 0),
    ],
)
def test_so_does_the_next_command_after_sigkill(pkb, gcp, where, command, status):
    pkb(*sweep(pkb, interrupted(signal.SIGKILL, where)), "--run_uri=cut", status=-signal.SIGKILL)
    assert gcp.holdings()
    pkb(*command, status=status)
    assert pkb.values("answer") == [1]
    if command[0] != "sweep":
        assert sum(pkb.values("cost")) == pytest.approx(whole_bill(pkb))


def test_resume_finishes_a_turn_on_machines_that_another_run_rented(pkb, gcp):
    process = pkb.start(*sweep(pkb, WAITS_IN_THE_SECOND))
    wait_until(lambda: "Run 2" in pkb.notes(), seconds=120)
    process.kill()
    process.communicate()
    first_host(gcp).path("/tmp/go").touch()
    pkb("resume")
    assert (pkb.values("answer"), machines(pkb)) == ([1, 2], [0, 0])
    assert statuses(pkb) == ["SUCCEEDED", "SUCCEEDED", "SKIPPED"]
    assert len(pkb.values("cost")) == 2
    assert not list(pkb.run_folder.rglob("*.key"))
