"""Checkpoints on rented machines, with CPU devices standing in for the accelerators."""

import pytest

from tests.lab import caches
from tests.lab.image import WHEELS
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.usefixtures("nothing_is_left")]


@pytest.fixture
def on_tpus(tmp_path_factory, lab, gcp):
    """All machines share /srv/kept."""
    gcp.on_boot = caches.for_rented_machines(tmp_path_factory, lab)
    quick = ["--ssh_server_alive_interval=1", "--ssh_server_alive_count_max=10"]
    mini = ["--scale=mini", "--cpu_stand_in", f"--workload_wheels={WHEELS}"]
    return ["--benchmarks=mlperf", "--cloud=GCP", *mini, *quick]


def test_after_a_preemption_it_goes_on_and_its_cost_counts_both_attempts(pkb, gcp, on_tpus):
    spot = ["--tpu_type=v6e-1", "--gce_preemptible_vms", "--retries=1", "--run_uri=spot"]
    process = pkb.start(
        *on_tpus, *spot, "--checkpoint_dir=/srv/kept/saved", "--checkpoint_minutes=0.005"
    )
    log = pkb.temp_dir / "runs/spot/mlperf0/result_0.txt"
    wait_until(lambda: process.poll() or (log.exists() and "_saved" in log.read_text()), 400)
    gcp.preempt_all()
    done = pkb.finish(process)
    [result] = pkb.samples("time_to_train")
    assert int(result["labels"]["resumed_from_step"]) > 0
    first, second = pkb.values("cost")
    assert pkb.values("cost_per_converged_result") == [pytest.approx(first + second)]
    assert "cost of all attempts" in done.stdout + done.stderr


def test_the_hosts_of_a_slice_must_see_one_folder(pkb, on_tpus):
    done = pkb(*on_tpus, "--tpu_type=v4-16", "--checkpoint_dir=/var/tmp/saved", status=1)
    assert "do not see the same /var/tmp/saved" in done.stderr
    assert not (pkb.run_folder / "mlperf0/result_0.txt").exists()
