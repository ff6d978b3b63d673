from pathlib import Path

import pytest

from accelbench.results.history.store import History
from accelbench.runner import setup_labels
from tests.lab.replay import planned

GCP = ("--benchmarks=dlio", "--project=p")


def set_ups(*flags):
    return [setup_labels.of(run, set()) for run, _ in planned(*flags)]


def test_defaults_add_nothing():
    assert set_ups(*GCP) == set_ups("--benchmarks=dlio", "--cloud=Local") == [({}, set())]


@pytest.mark.parametrize(
    ("flag", "labels", "key"),
    [
        ("--image=mine", {}, "image"),
        ("--image_family=mine", {"image_family": "mine"}, "image_family"),
        ("--container_image=mine:1", {}, "container_image"),
        ("--gpu_power_limit=300", {}, "gpu_power_limit"),
        ("--data_root=/nfs", {"data_root": "/nfs"}, "data_root"),
    ],
)
def test_what_a_flag_chooses_names_the_series(flag, labels, key):
    assert set_ups(*GCP, flag) == [(labels, {key})]


def test_so_do_own_hosts_disk_speeds_and_the_axes_of_a_matrix(tmp_path):
    (config := tmp_path / "c.yaml").write_text("""
own: {name: cluster_boot, vm_groups: {default: {static_vms: [{ip_address: box}]}}}
dlio:
  vm_groups: {default: {disk_spec: {GCP: {disk_type: pd-extreme, provisioned_iops: 9000}}}}
  flag_matrix: zones
  flag_matrix_defs: {zones: {zone: [us-central1-a, us-east1-b]}}
""")
    found = set_ups("--benchmarks=own,dlio", "--project=p", f"--benchmark_config_file={config}")
    own, *zones = (labels for labels, _ in found)
    assert own == {"static_hosts": "box"}
    assert {each["data_disk_0_iops"] for each in zones} == {9000}
    assert len({each["matrix_point"] for each in zones}) == 2


def test_two_images_side_by_side_are_two_series(replay):
    for image in ("a", "b"):
        [(run, benchmark)] = planned(
            "--benchmarks=cluster_boot", "--project=p", f"--image_family={image}"
        )
        replay.record(replay.measure(run, benchmark), image, "machine", 1e9)
    with History(Path(replay.flags.history_db)) as history:
        found = {series.labels["image_family"] for series, _ in history.series()}
    assert found == {"a", "b"}
