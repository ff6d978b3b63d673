from types import SimpleNamespace

import pytest

from accelbench.benchmark_spec import Finished
from accelbench.benchmarks.training import scaling
from accelbench.benchmarks.training.job import coordinator_port
from accelbench.providers import abilities_of
from accelbench.sample import Sample


def run(size, *values, metric="speed", labels=None, **flags):
    config = SimpleNamespace(machines=[None] * size, flags={"num_vms": size, **flags}, label="a")
    return Finished(config, [Sample(metric, value, "", labels or {}) for value in values])


def results(subject, *others):
    return {each.metric: each.value for each in scaling.samples(subject, others)}


def test_the_baseline_is_the_median_of_the_fewest_machines():
    found = results(run(8, 600), run(2, 190, 200, 900), run(4, 390), run(16, 1000))
    assert found == {"speedup": 3, "scaling_efficiency": 75}


def test_runs_that_differ_in_anything_else_are_not_compared():
    assert not results(run(2, 150, gpu_type="l4"), run(1, 100, gpu_type="t4"))
    assert not results(run(1, 100), run(2, 150))
    assert not results(run(2, 150), run(1))


def test_the_layers_that_fit_one_device_are_no_baseline_for_the_whole_model():
    part, whole = {"layers": 8}, {"layers": 32}
    one, four = run(1, 300, labels=part), run(4, 400, labels=whole)
    assert not results(four, one)
    assert results(run(8, 720, labels=whole), one, four)["scaling_efficiency"] == 90


def test_a_batch_may_grow_with_the_machines():
    small, same = run(1, 100, a_batch_size=64), run(1, 120, a_batch_size=128)
    assert results(run(2, 180, a_batch_size=128), small)["scaling_efficiency"] == 90
    assert results(run(2, 180, a_batch_size=128), small, same)["scaling_efficiency"] == 75


def test_without_a_throughput_the_times_are_compared():
    found = results(run(4, 50, metric="time_to_train"), run(1, 160, metric="time_to_train"))
    assert found["scaling_efficiency"] == pytest.approx(80)


def test_sizes_that_run_side_by_side_on_one_machine_meet_at_different_ports():
    here, rented = (SimpleNamespace(abilities=abilities_of(cloud)) for cloud in ("Local", "GCP"))
    assert coordinator_port(here, "r-1") != coordinator_port(here, "r-2")
    assert coordinator_port(rented, "r-1") == coordinator_port(rented, "r-2")
