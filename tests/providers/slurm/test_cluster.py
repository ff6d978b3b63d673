"""`--cloud=Slurm` against a real Slurm."""

import json
import os
import signal
from pathlib import Path

import pytest

from accelbench.runner import journal
from tests.lab import apt
from tests.lab.image import WHEELS
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

RANKS = Path(__file__).parents[2] / "remote/rank_program.py"
RANK_PROGRAM = [f"--benchmark_modules={RANKS}", "--benchmarks=probe", "--num_vms=2"]
LOOKS = """
def Run(spec):
    for vm in spec.vms:
        said, _ = vm.RemoteCommand("echo $(hostname) $(whoami) $CUDA_VISIBLE_DEVICES $SLURM_PROCID")
        note(said.strip())
    data = os.urandom(3 << 20)
    (HERE / "sent").write_bytes(data)
    spec.vms[0].PushFile(HERE / "sent", spec.vms[0].GetScratchDir())
    spec.vms[0].PullFile(HERE / "back", spec.vms[0].GetScratchDir() + "/sent")
    return [Sample("intact", (HERE / "back").read_bytes() == data, "")]
"""
WAITS = """
def Run(spec):
    command = "touch ~/started; until [ -e ~/go ]; do sleep 0.1; done; echo 7"
    return [Sample("answer", spec.vms[-1].RobustRemoteCommand(command, name="wait")[0], "")]
Resume = Run
"""
SRUN_SINCE_23_11 = """#!/bin/bash
if [[ " $* " = *" --nodes="* && " $* " = *" --distribution=arbitrary "* ]]; then
    echo "srun: error: --nodes is incompatible with --distribution=arbitrary" >&2
    exit 1
fi
exec /usr/bin/srun "$@"
"""


@pytest.fixture(autouse=True)
def _nothing_is_left(cluster):
    yield
    assert not [name for name in cluster.jobs() if name.startswith("pkb-")]
    assert journal.read_all() == ([], [])
    assert not list(cluster.home.glob(".cache/accelbench/runs/*"))


def start_waiting(pkb, cluster, *flags):
    process = pkb.start(*pkb.module(WAITS), *cluster.flags, "--run_uri=r", *flags)
    wait_until((cluster.home / "started").exists, seconds=90)
    return process


def test_one_job_holds_the_nodes_with_their_gpus_and_leaves_nothing(pkb, cluster):
    (cluster.home / ".bash_profile").write_text("export SLURM_LABELIO=1 SLURM_EXACT=1")
    flags = ["--num_vms=2", "--gpu_count=2", "--gpu_type=pretend", "--slurm_account=physics"]
    flags += ["--hourly_price_usd=3"]
    pkb(
        *pkb.module(LOOKS), *cluster.flags, *flags, "--slurm_partition=brief", "--timeout_minutes=9"
    )
    assert pkb.notes()[1:3] == [f"{node.name} bench 0,1" for node in cluster.nodes]
    [sample] = pkb.samples("intact")
    assert sample["value"] == 1
    assert (sample["labels"]["cloud"], sample["labels"]["slurm_partition"]) == ("Slurm", "brief")
    assert pkb.values("hourly_price") == [6]
    assert cluster.run("squeue -h -t all -o '%a %l %D'").split() == ["physics", "9:00", "2"]


def test_from_a_login_node_in_stages(pkb, cluster):
    env = os.environ | {"PATH": f"{cluster.commands()}:{os.environ['PATH']}"}
    flags = [*pkb.module(LOOKS), "--cloud=slurm", "--run_uri=r"]
    pkb(*flags, "--run_stage=provision,prepare", env=env)
    assert cluster.jobs() == ["pkb-r-0"]
    pkb("--run_uri=r", "--run_stage=run,cleanup,teardown", env=env)
    assert pkb.values("intact") == [1]


def test_what_slurm_would_refuse_is_refused_before_anything_is_submitted(pkb, cluster):
    for flag, cause in (
        ("--slurm_partition=mian", "invalid partition specified: mian"),
        ("--gpu_count=3", "main: 2 nodes, GPUs gpu:pretend:2"),
        ("--num_vms=3", "The partitions are"),
    ):
        assert cause in pkb.refusal(*pkb.module(), *cluster.flags, flag)
    report = pkb("doctor", *pkb.module(), *cluster.flags, "--gpu_count=3", status=1).stdout
    assert "version 22.05" in report
    assert "PROBLEM" in report
    assert cluster.jobs("all") == []


def test_a_job_that_can_never_start_is_not_waited_for(pkb, cluster):
    said = pkb(*pkb.module(), *cluster.flags, "--slurm_partition=brief", status=1).stderr
    assert "(PartitionTimeLimit)" in said
    assert "Lower --timeout_minutes" in said


def test_a_pending_job_says_why_and_is_cancelled_however_the_wait_ends(pkb, cluster):
    cluster.run("sbatch --nodes=2 --exclusive --time=30 -o /dev/null -J other --wrap='sleep 1800'")
    flags = [*pkb.module(), *cluster.flags, "--run_uri=r"]
    said = pkb(*flags, "--slurm_wait_minutes=0.1", status=1).stderr
    assert "is pending (Resources): it is next" in said
    assert pkb.statuses()[0]["failed_substatus"] == "INSUFFICIENT_CAPACITY"
    assert cluster.jobs() == ["other"]

    process = pkb.start(*flags)
    wait_until(lambda: "pkb-r-0" in cluster.jobs())
    process.send_signal(signal.SIGINT)
    pkb.finish(process, status=1)
    assert cluster.jobs() == ["other"]


def test_a_job_outlives_its_connection_and_its_controller(pkb, cluster):
    process = start_waiting(pkb, cluster)
    cluster.login.drop_connections()
    wait_until(lambda: "Reconnected" in (pkb.run_folder / "pkb.log").read_text(), seconds=60)
    process.kill()
    process.communicate()
    (cluster.home / "go").touch()
    pkb("resume", "--run_uri=r")
    assert pkb.values("answer") == [7]


def test_the_sweep_finds_a_dead_controllers_job_by_journal_and_by_comment(pkb, cluster, tmp_path):
    cluster.run("sbatch --hold -o /dev/null -J pkb-r-0 --comment=mine --wrap=true")
    process = start_waiting(pkb, cluster)
    process.kill()
    process.communicate()
    elsewhere = os.environ | {"XDG_STATE_HOME": str(tmp_path / "other")}
    report = pkb("sweep", "--delete", "--format=json", *cluster.flags, env=elsewhere)
    [found] = json.loads(report.stdout)["resources"]
    assert (found["name"], found["is_listed"], found["is_due"]) == ("pkb-r-0", True, False)
    assert not report.stderr

    assert "deleted" in pkb("sweep", "--delete", "--run_uri=r").stdout
    assert cluster.run("squeue -h -t PD,R -o %k").split() == ["mine"]
    cluster.run("scancel --me")


def test_a_job_that_somebody_cancels_fails_the_run_by_name(pkb, cluster):
    process = start_waiting(pkb, cluster)
    cluster.run("scancel --me")
    pkb.finish(process, status=1)
    assert "has ended (C" in pkb.statuses()[0]["status_detail"]


def test_a_preempted_job_is_interrupted_even_while_its_epilog_runs(pkb, cluster):
    cluster.reconfigure(
        "Epilog=/etc/slurm/slow",
        *("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL"),
        "PartitionName=urgent Nodes=ALL PriorityTier=9",
    )
    for node in cluster.nodes:
        apt.put(node, "/etc/slurm/slow", "#!/bin/sh\nexec /bin/sleep 60\n")
    process = start_waiting(pkb, cluster)
    cluster.run("sbatch --partition=urgent --nodes=2 --exclusive -o /dev/null --wrap=true")
    pkb.finish(process, status=1)
    [status] = pkb.statuses()
    assert status["failed_substatus"] == "INTERRUPTED"
    assert "(PREEMPTED)" in status["status_detail"]


def test_neither_an_outer_job_nor_a_sites_defaults_reach_our_steps(pkb, cluster):
    (cluster.home / ".bash_profile").write_text("""
        export SBATCH_EXPORT=NONE SBATCH_WAIT=1 SBATCH_ARRAY_INX=0-1 SBATCH_CLUSTERS=other
        export SBATCH_GPUS_PER_NODE=8 SRUN_EXPORT_ENV=NONE SRUN_OUTPUT=/dev/null
        test -z "$SSH_CLIENT" || export SLURM_JOB_ID=999 SLURM_NTASKS=16 SLURM_GPUS_PER_NODE=8
    """)
    pkb(*RANK_PROGRAM, *cluster.flags)
    assert pkb.values("total") == [3]


def test_open_mpi_is_refused_where_its_ranks_would_each_run_alone(pkb, cluster):
    said = pkb(*RANK_PROGRAM, *cluster.flags, "--mpi=/opt/mpi/openmpi", status=1).stderr
    assert "meet only through PMIx" in said


def test_open_mpi_ranks_meet_through_pmix(pkb, cluster):
    for node in cluster.nodes:
        node.run("""
            echo 'deb [trusted=yes] file:/srv/debian ./' >/etc/apt/sources.list
            apt-get -qq update; apt-get -qq install --no-install-recommends libpmix2
            cd /usr/lib/*/pmix2/lib; ln -s libpmix.so.2.* libpmix.so
            pkill -x slurmd; while pgrep -x slurmd; do sleep 0.1; done; slurmd
        """)
    pkb(*RANK_PROGRAM, *cluster.flags, "--mpi=/opt/mpi/openmpi")
    assert pkb.values("total") == [3]


def test_mpi_ranks_run_under_srun_and_a_dead_one_is_named(pkb, cluster):
    apt.put(cluster.nodes[0], "/usr/local/bin/srun", SRUN_SINCE_23_11)
    flags = [*RANK_PROGRAM, *cluster.flags, "--run_uri=r"]
    pkb(*flags, "--run_stage=provision,prepare,run")
    [sample] = pkb.samples("total")
    first, second = (node.name for node in cluster.nodes)
    assert (sample["value"], sample["labels"]["hosts"]) == (3, f"{first},{first},{second}")

    pkb("--run_uri=r", "--run_stage=run,cleanup,teardown", "--fate=raise", status=1)
    detail = pkb.statuses()[0]["status_detail"]
    assert detail.startswith(f"Rank 2 on pkb-r-1 (node {second} of job ")
    assert "the last rank has had enough" in detail


def test_a_node_that_dies_is_named(pkb, cluster):
    impatient = ["--ssh_server_alive_interval=1", "--ssh_server_alive_count_max=4"]
    process = pkb.start(*RANK_PROGRAM, *cluster.flags, "--fate=wait", *impatient)
    wait_until(cluster.nodes[1].path("/tmp/waiting").exists, seconds=90)
    cluster.nodes[1].cut_link()
    pkb.finish(process, status=1)
    [status] = pkb.statuses()
    assert status["failed_substatus"] == "INTERRUPTED"
    assert f"Node {cluster.nodes[1].name} of Slurm job " in status["status_detail"]


def test_mlperf_multiworkers_on_one_node_and_on_two(pkb, cluster):
    matrix = {"flag_matrix": "sizes", "flag_matrix_defs": {"sizes": {"num_vms": [1, 2]}}}
    config = pkb.write("sizes.yaml", {"mlperf_multiworkers": matrix})
    flags = [f"--benchmark_config_file={config}", f"--workload_wheels={WHEELS}"]
    said = pkb("--benchmarks=mlperf_multiworkers", *cluster.flags, *flags).stdout

    one, two = pkb.samples("speed")
    assert (one["labels"]["device_count"], two["labels"]["device_count"]) == ("1", "2")
    assert len(pkb.values("time_to_train")) == 2
    assert pkb.values("eval_accuracy")[-1] >= 0.95
    [efficiency] = pkb.samples("scaling_efficiency")
    assert efficiency["value"] == pytest.approx(100 * two["value"] / one["value"] / 2)
    assert efficiency["run_uri"] == two["run_uri"]
    assert (efficiency["labels"]["scale"], efficiency["labels"]["vm_count"]) == ("mini", "2")
    assert "scaling_efficiency" in said
