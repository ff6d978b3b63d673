"""What a SIGKILLed run leaves on this machine and on a host behind a real sshd."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from accelbench.remote.agent import killing
from accelbench.runner import journal
from tests.lab import gpu_machine
from tests.lab.waiting import is_alive, wait_until
from tests.machines import open_vm

pytestmark = pytest.mark.slow

# With --hang it leaves a job, a daemon and a change. Without, it measures how many are left.
MODULE = """
    flags.DEFINE_boolean("hang", False, "")
    flags.DEFINE_string("job", None, "")
    WAIT = f"echo $$ >>{HERE}/pids; until test -e {HERE}/go; do sleep 0.05; done; echo 7"
    def Run(spec):
        vm = spec.vms[0]
        if FLAGS.hang:
            vm.set_undo("the clocks", ["rm", f"{HERE}/clocks"])
            vm.RemoteCommand(f"touch {HERE}/clocks")
            vm.RemoteCommand(f"setsid sleep 120 &>/dev/null & echo $! >>{HERE}/pids")
            return Resume(spec)
        count = f"ls {HERE}/clocks; for p in $(<{HERE}/pids); do grep -l . /proc/$p/cmdline; done"
        return [Sample("beside", len(vm.RemoteCommand(count, ignore_failure=True)[0].split()), "")]
    def Resume(spec):
        return [Sample("result", spec.vms[0].RobustRemoteCommand(WAIT, name=FLAGS.job)[0], "")]
"""


class Bench:
    def __init__(self, pkb, place):
        self.pkb = pkb
        self.flags = [*pkb.module(MODULE), place]
        self._pids = pkb.write("pids", "")

    def hang(self, *words, **options):
        process = self.pkb.start(*words, *self.flags, "--hang", "--run_uri=first", **options)
        wait_until(lambda: len(self.pids) == 2 or process.poll() is not None)
        assert len(self.pids) == 2, process.communicate()
        return process

    def kill(self, *words, **options):
        process = self.hang(*words, **options)
        process.kill()
        process.wait()

    @property
    def pids(self):
        return self._pids.read_text().split()

    @property
    def left(self):
        return sum(map(is_alive, self.pids)) + (self.pkb.folder / "clocks").exists()

    def value(self, run_uri, metric):
        path = self.pkb.temp_dir / "runs" / run_uri / "perfkitbenchmarker_results.json"
        rows = map(json.loads, path.read_text().splitlines())
        [value] = (row["value"] for row in rows if row["metric"] == metric)
        return value

    def measure(self, *words, status=0):
        return self.pkb(*words, *self.flags, "--run_uri=second", status=status)

    def sweep(self, *flags, status=0):
        done = self.pkb("sweep", "--cloud=Local", "--format=json", *flags, status=status)
        return json.loads(done.stdout)

    def close(self):
        self.pkb.write("go", "")
        self.pkb.stop_all()
        for pid in self.pids:  # By the variable, as an id alone may be another's by now.
            if is_alive(pid) and b"ACCELBENCH_RUN=" in killing.read(pid, "environ"):
                os.kill(int(pid), 9)


@pytest.fixture
def here(pkb):
    bench = Bench(pkb, f"--benchmark_config_file={pkb.write('c.yaml', 'flags: {cloud: Local}')}")
    yield bench
    bench.close()


@pytest.fixture
def there(pkb, sshd):
    bench = Bench(pkb, pkb.on_hosts(sshd.static_vm()))
    yield bench
    bench.close()


@pytest.fixture(params=["here", "there"])
def bench(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def elsewhere(tmp_path):
    """For a controller with another journal, as on a hosted runner."""
    return {"env": os.environ | {"XDG_STATE_HOME": str(tmp_path / "other-state")}}


def states(sweep):
    return [(each["state"], each["action"], each["is_done"]) for each in sweep["hosts"]]


def test_a_sweep_lists_it_and_then_removes_it(bench, pkb):
    bench.kill()
    [found] = bench.sweep()["hosts"]
    assert (found["state"], found["changes"], bench.left) == ("killed", ["the clocks"], 3)
    assert found["processes"] >= 2
    assert "removed" in pkb("sweep", "--delete", "--cloud=Local").stdout
    assert bench.left == 0
    assert not Path(found["folder"]).exists()
    assert not pkb.local_machines()
    assert not list(journal.folder().rglob("*.*"))
    assert "nothing to resume" in pkb("resume", "first", status=1).stderr


def test_a_sweep_names_a_journal_entry_that_no_longer_leads_to_its_host(bench, pkb):
    bench.kill()
    [path] = journal.folder().glob("hosts/*.json")
    entry = json.loads(path.read_text())
    entry["hosts"][0]["route"] = {}
    path.write_text(json.dumps(entry))
    done = pkb("sweep", "--delete", "--cloud=Local", status=1)
    assert "damaged" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert path.exists()


def test_the_next_run_stops_it_before_it_measures(bench):
    bench.kill()
    assert "Stopped what a killed run left" in bench.measure().stderr
    assert bench.value("second", "beside") == 0
    bench.pkb("--run_uri=first", "--run_stage=cleanup,teardown")
    assert bench.sweep()["hosts"] == []


def test_a_job_that_can_be_resumed_is_neither_ended_nor_measured_beside(here, pkb):
    here.kill("--job=train")
    assert "pkb resume first" in here.measure(status=1).stderr
    assert states(here.sweep("--delete")) == [("killed", "keep", False)]
    assert here.left == 3

    pkb.write("go", "")
    wait_until(lambda: list(pkb.temp_dir.glob("runs/first/**/jobs/train/outcome")))
    assert states(here.sweep("--delete")) == [("killed", "stop", True)]
    assert here.left == 0
    pkb("resume", "first")
    assert here.value("first", "result") == 7


def test_a_named_job_that_its_benchmark_cannot_rejoin_bars_no_run(here, pkb):
    pkb.module(MODULE.replace("Resume", "wait"))
    here.kill("--job=train")
    assert states(here.sweep()) == [("killed", "remove", False)]
    here.measure()
    assert here.value("second", "beside") == 0


def test_a_night_stops_it_all_the_same(here):
    here.kill("--job=train")
    here.measure("nightly")
    assert here.value("second", "beside") == 0


@pytest.mark.parametrize("has_same_journal", [True, False])
def test_a_live_run_is_never_harmed(there, pkb, elsewhere, has_same_journal):
    process = there.hang(**({} if has_same_journal else elsewhere))
    swept = there.sweep(*there.flags, "--delete", "--run_uri=first")
    assert states(swept) == [("running", "keep", False)]
    there.measure()
    assert there.left == 3
    pkb.write("go", "")
    pkb.finish(process)
    assert (there.value("first", "result"), there.left) == (7, 0)


@pytest.mark.parametrize("has_same_journal", [True, False])
def test_a_run_between_two_stages_is_never_harmed(there, pkb, elsewhere, has_same_journal):
    pkb.write("go", "")
    options = {} if has_same_journal else elsewhere
    pkb.finish(there.hang("--run_stage=provision,prepare,run", **options))
    assert states(there.sweep(*there.flags, "--delete")) == [("held", "keep", False)]
    there.measure()
    assert there.left == 2


def test_a_host_that_is_down_is_not_called_clean(there, sshd):
    there.kill()
    sshd.stop()
    [gap] = there.sweep("--delete", status=1)["gaps"]
    assert f"127.0.0.1:{sshd.port}" in gap
    sshd.start()
    assert states(there.sweep("--delete")) == [("killed", "remove", True)]


def test_another_controllers_run_counts_as_killed_once_its_lease_is_over(there, sshd, elsewhere):
    there.kill(**elsewhere)
    wait_until(lambda: states(there.sweep(*there.flags)) == [("unattended", "keep", False)])
    assert "killed or cut off" in there.measure(status=1).stderr
    assert there.left == 3
    [lease] = sshd.home.glob(".cache/accelbench/runs/first-*/lease")
    os.utime(lease, (0, 0))
    there.measure()
    assert there.value("second", "beside") == 0


def test_a_night_on_a_fresh_controller_removes_the_killed_night(there, sshd, elsewhere):
    there.kill("nightly", "--history_db=h.db", "--job=train", **elsewhere)
    wait_until(lambda: states(there.sweep(*there.flags)) == [("unattended", "keep", False)])
    done = there.measure("nightly", "--history_db=h.db", "--format=json", status=1)
    assert len(json.loads(done.stdout)["swept"]) == 1
    assert there.value("second", "beside") == 0
    assert not list(sshd.home.glob(".cache/accelbench/runs/*"))


def test_what_cannot_be_undone_bars_the_next_measurement(here):
    here.kill()
    (here.pkb.folder / "clocks").unlink()
    assert "could not undo the clocks" in here.measure(status=1).stderr
    assert "the clocks" in here.sweep("--delete", status=1)["hosts"][0]["failure"]


def test_a_container_and_a_job_of_roots_are_ended_too(pkb, host):
    body = """
        from accelbench.runtimes.docker import Docker
        flags.DEFINE_string("hang", None, "")
        def Run(spec):
            vm = spec.vms[0]
            if FLAGS.hang == "root":
                vm.RobustRemoteCommand(vm.as_root(["sleep", "301"]))
            elif FLAGS.hang:
                vm.Install("docker")
                parts = "usr/bin/sleep usr/lib/*/{libc.so,ld-}* usr/lib64 lib lib64"
                vm.RemoteCommand(f"cd /; tar -c {parts} | sudo docker import - sleeper")
                start = ["--network=none", "sleeper", "/usr/bin/sleep"]
                docker = Docker(vm, "sleeper")
                vm.RemoteCommand(docker.client("run", "--detach", *start, "303"))
                vm.RobustRemoteCommand(docker.run(*start, "302"))
    """
    gpu_machine.equip(host, gpus=0)
    flags = [*pkb.module(body), pkb.on_hosts(host.static_vm())]
    for way, command in {"root": "sleep 301", "container": "/usr/bin/sleep 302"}.items():
        killed = pkb.start(*flags, f"--hang={way}")
        look = f"pgrep -xf '{command}' || true"
        wait_until(lambda: killed.poll() is not None or host.run(look), 280)  # noqa: B023
        killed.kill()
        gpu_machine.skip_if_docker_did_not_start(said := killed.communicate()[1])
        assert host.run(look), said
        pkb(*flags)
        assert not host.run(look)
    assert host.run("pgrep -xf '/usr/bin/sleep 303'"), "That one is not the run's."


def test_the_keys_between_hosts_are_revoked_by_whoever_clears_the_run(sshd, tmp_path):
    (keys := sshd.home / ".ssh/authorized_keys").parent.mkdir()
    keys.write_text("the user's own\n")
    with open_vm(tmp_path, sshd.static_vm()) as vm:
        vm.services.vms = [vm]
        vm.AuthenticateVm()
    assert len(keys.read_text().splitlines()) == 2
    with open_vm(tmp_path, sshd.static_vm()) as other:
        [left] = other.transport.other_runs()
        other.transport.clear_run(left.folder, "", keeps_files=True, may_sudo=False)
    assert keys.read_text() == "the user's own\n"
    assert not (sshd.home / ".ssh/config").read_text()


def test_a_folder_of_another_host_that_shares_the_home_is_not_ours_to_judge(sshd, tmp_path):
    (folder := sshd.home / ".cache/accelbench/runs/theirs").mkdir(parents=True)
    (folder / "lease").write_text('{"host": "another", "seconds": 0}')
    with open_vm(tmp_path, sshd.static_vm()) as vm:
        assert vm.transport.other_runs() == []


def test_a_process_that_has_only_taken_over_an_id_is_spared():
    with subprocess.Popen(["sleep", "120"], start_new_session=True) as stranger:
        earlier = killing.Identity(stranger.pid, int(killing.stat(stranger.pid)[19]) - 1)
        assert killing.find(None, "NO=such", {earlier}) == set()
        killing._signal(stranger.pid, {earlier}, 9, False)
        stranger.terminate()
    assert stranger.returncode == -15
