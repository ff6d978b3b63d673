"""The real command on Local, failing at each step in turn."""

import pytest

from tests.driver import read_json_lines
from tests.lab.waiting import is_alive

pytestmark = pytest.mark.slow

LOCAL = "--cloud=Local"


def test_a_run_that_succeeds(pkb):
    done = pkb(*pkb.module(), LOCAL, "--completion_status_file=status.json")
    assert pkb.notes() == ["Prepare", "Run", "Cleanup"]
    assert pkb.values("answer") == [42]
    assert pkb.statuses() == [{"name": "probe", "status": "SUCCEEDED", "flags": {"cloud": "Local"}}]
    assert read_json_lines(pkb.folder / "status.json") == pkb.statuses()
    assert len(pkb.samples("End to End Runtime")) == 1
    assert "42 units" in done.stdout
    assert not pkb.local_machines()


@pytest.mark.parametrize(
    ("function", "notes", "answers"),
    [
        ("Prepare", ["Cleanup"], []),
        ("Run", ["Prepare", "Cleanup"], []),
        ("Cleanup", ["Prepare", "Run"], [42]),
    ],
)
@pytest.mark.parametrize("fault", ["spec.vms[0].RemoteCommand('exit 7')", "1 / 0", "exit(0)"])
def test_cleanup_and_teardown_follow_any_failure(pkb, function, notes, answers, fault):
    done = pkb(*pkb.module(f"def {function}(spec): {fault}"), LOCAL, status=1)
    [status] = pkb.statuses()
    assert (status["status"], status["failed_substatus"]) == ("FAILED", "UNCATEGORIZED")
    assert status["status_detail"] in done.stderr
    assert ("status 7" if "7" in fault else "probe.py:") in status["status_detail"]
    assert (pkb.notes(), pkb.values("answer")) == (notes, answers)
    assert not pkb.samples("End to End Runtime")
    assert not pkb.local_machines()


def test_a_failing_cleanup_does_not_hide_the_first_cause(pkb):
    body = """
        def Run(spec): raise errors.Benchmarks.QuotaFailure("first")
        def Cleanup(spec): raise errors.Benchmarks.RunError("second")
    """
    pkb(*pkb.module(body), LOCAL, "--create_failed_run_samples", status=1)
    [status], [sample] = pkb.statuses(), pkb.samples("Run Failed")
    assert status["failed_substatus"] == sample["labels"]["failed_substatus"] == "QUOTA_EXCEEDED"
    assert status["status_detail"] == "first\nThen: second"
    assert sample["labels"]["run_stage"] == "run"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], ["FAILED", "SUCCEEDED"]), (["--stop_after_benchmark_failure"], ["FAILED", "SKIPPED"])],
)
def test_what_follows_a_failed_run(pkb, flags, expected):
    module = pkb.module("def Prepare(spec): assert spec.uid != 'probe0'")
    pkb(*module, LOCAL, "--num_benchmark_copies=2", *flags, status=1)
    assert [status["status"] for status in pkb.statuses()] == expected


def test_iterations_keep_what_came_before_a_failure(pkb):
    body = """
        def Run(spec):
            yield Sample("early", 1, "")
            assert spec.run_number < 2
            yield Sample("late", 1, "")
    """
    pkb(*pkb.module(body), LOCAL, "--run_stage_iterations=5", status=1)
    numbers = {m: [s["labels"]["run_number"] for s in pkb.samples(m)] for m in ("early", "late")}
    assert numbers == {"early": ["0", "1", "2"], "late": ["0", "1"]}


def test_run_stage_retries_count_failures_in_a_row(pkb):
    body = "def Run(spec): assert spec.run_number % 2; return [Sample('n', spec.run_number, '')]"
    pkb(*pkb.module(body), LOCAL, "--run_stage_iterations=2", "--run_stage_retries=1")
    assert pkb.values("n") == [1, 3]


def test_run_stage_time(pkb):
    body = "def Run(spec): time.sleep(0.05); return [Sample('n', 1, '')]"
    pkb(*pkb.module(body), LOCAL, "--run_stage_time=1")
    assert 1 < len(pkb.samples("n")) <= 20


@pytest.mark.parametrize(
    ("error", "flags", "attempts", "status"),
    [
        ("KnownIntermittentError", ["--retries=5"], 3, 0),
        ("KnownIntermittentError", ["--retries=1"], 2, 1),
        ("KnownIntermittentError", ["--retries=5", "--retry_substatuses=QUOTA_EXCEEDED"], 1, 1),
        ("RunError", ["--retries=5"], 1, 1),
    ],
)
def test_retries_start_from_fresh_machines(pkb, error, flags, attempts, status):
    body = f"""
        def Prepare(spec): spec.vms[0].RemoteCommand("mkdir not-there-yet")
        def Run(spec):
            note("Run")
            if (HERE / "notes").read_text().count("Run") < 3:
                raise errors.Benchmarks.{error}("not yet")
    """
    pkb(*pkb.module(body), LOCAL, *flags, status=status)
    assert pkb.notes() == ["Run", "Cleanup"] * attempts
    assert len(pkb.statuses()) == 1


@pytest.mark.parametrize(
    "work",
    [
        "spec.vms[0].RemoteCommand(SLEEP)",
        "spec.vms[0].RobustRemoteCommand(SLEEP)",
        "spec.vms[0].RemoteCommand(f'echo $$ >{HERE}/pid'); time.sleep(300)",
        "try: spec.vms[0].RemoteCommand(SLEEP)\n            except: time.sleep(300)",
    ],
)
def test_the_time_limit_is_enforced(pkb, work):
    body = f"""
        SLEEP = f"echo $$ >{{HERE}}/pid; sleep 300"
        def Run(spec):
            {work}
    """
    pkb(*pkb.module(body), LOCAL, "--timeout_minutes=0.03", status=1)
    assert "0.03 minutes (--timeout_minutes)" in pkb.statuses()[0]["status_detail"]
    assert pkb.notes() == ["Prepare", "Cleanup"]
    assert not is_alive((pkb.folder / "pid").read_text())
    assert not pkb.local_machines()


def test_runs_side_by_side_each_see_their_own_flags(pkb):
    body = """
        flags.DEFINE_integer("probe_size", 0, "")
        def Run(spec):
            (HERE / f"arrived{FLAGS.probe_size}").touch()
            while len(list(HERE.glob("arrived*"))) < 3:
                time.sleep(0.01)
            return [Sample("size", FLAGS.probe_size, "", {"pad": "x" * 9999}) for _ in range(50)]
    """
    matrix = {"flag_matrix": "m", "flag_matrix_defs": {"m": {"probe_size": [1, 2, 3, 4]}}}
    config = f"--benchmark_config_file={pkb.write('c.yaml', {'probe': matrix})}"
    pkb(
        *pkb.module(body),
        config,
        LOCAL,
        "--run_processes=3",
        "--timeout_minutes=1",
        "--csv_path=r.csv",
    )
    assert sorted(pkb.values("size")) == sorted([1, 2, 3, 4] * 50)
    assert all(int(s["labels"]["probe_size"]) == s["value"] for s in pkb.samples("size"))
    assert (pkb.folder / "r.csv").read_text().count(",size,") == 200
    assert [status["status"] for status in pkb.statuses()] == ["SUCCEEDED"] * 4


def test_a_worker_that_dies_is_cleaned_up_after(pkb):
    body = "def Run(spec): spec.uid == 'probe0' and os.kill(os.getpid(), 9)"
    pkb(*pkb.module(body), LOCAL, "--num_benchmark_copies=2", "--run_processes=2", status=1)
    assert [status["status"] for status in pkb.statuses()] == ["FAILED", "SUCCEEDED"]
    assert pkb.notes().count("Cleanup") == 2
    assert not pkb.local_machines()


def test_groups_and_their_order(pkb):
    groups = {"default": None, "late": {"provision_order": 1}, "early": {"vm_count": 2}}
    config = pkb.write("c.yaml", {"probe": {"vm_groups": groups}})
    body = """
        def Run(spec):
            [late], early = spec.vm_groups["late"], spec.vm_groups["early"]
            assert late.create_start_time >= max(vm.bootable_time for vm in early)
            return [Sample("machines", len({vm.RemoteCommand("pwd") for vm in spec.vms}), "")]
    """
    pkb(*pkb.module(body), LOCAL, f"--benchmark_config_file={config}")
    [sample] = pkb.samples("machines")
    assert sample["value"] == 3
    assert (sample["labels"]["early_vm_count"], sample["labels"]["late_cloud"]) == ("2", "Local")


def test_a_bad_later_run_is_refused_before_the_first_starts(pkb):
    body = """
        def CheckPrerequisites(config):
            if config.uid == "probe1":
                raise errors.Setup.InvalidSetupError("not this one")
    """
    assert "not this one" in pkb.refusal(*pkb.module(body), LOCAL, "--num_benchmark_copies=2")
    assert not pkb.notes()


def test_a_failure_after_the_samples_is_not_retried(pkb):
    module = pkb.module("def Cleanup(spec): raise errors.Benchmarks.KnownIntermittentError('late')")
    pkb(*module, LOCAL, "--retries=2", status=1)
    assert pkb.values("answer") == [42]


def test_teardown_leaves_nothing_on_a_host(pkb, host):
    body = """
        def Prepare(spec):
            vm = spec.vms[0]
            vm.RemoteCommand("setsid -f sleep 301 >/dev/null 2>&1")
            vm.RobustRemoteCommand("sleep 302 &")
            vm.RemoteCommand(f"cd {vm.GetScratchDir()}; mkdir -p a/b; chmod -R a-w a")
            vm.RemoteCommand(f"sudo mkdir -p {vm.GetScratchDir()}/c/d")
        def Run(spec): spec.vms[0].RemoteCommand("pgrep -fx 'sleep 301' && pgrep -fx 'sleep 302'")
    """
    pkb(*pkb.module(body), pkb.on_hosts(host.static_vm()))
    assert not host.run("pgrep -f '^sleep 30'", check=False)
    assert not host.run("ls /home/bench/.cache/accelbench/runs")
