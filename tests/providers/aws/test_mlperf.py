"""The command that the project exists for, on an instance."""

import pytest

from tests.lab import caches, one_step
from tests.lab.image import WHEELS


@pytest.mark.slow
def test_training_to_its_target(pkb, aws, lab, tmp_path_factory, nothing_is_left):
    share_builds = caches.for_rented_machines(tmp_path_factory, lab, "ubuntu")

    def on_boot(host, kind):
        """As on the Deep Learning AMI, the login's library path holds what would break us."""
        share_builds(host, kind)
        host.run("""
            mkdir /opt/theirs; echo broken >/opt/theirs/libstdc++.so.6
            sed -i '1i export LD_LIBRARY_PATH=/opt/theirs' ~ubuntu/.bashrc
        """)

    aws.on_boot = on_boot
    pkb(*one_step.flags(pkb), "--machine_type=m6i.2xlarge", f"--workload_wheels={WHEELS}")
    [sample] = pkb.samples("time_to_train")
    expected = {"cloud": "AWS", "scale": "mini", "boot_disk_type": "gp3"}
    assert sample["labels"].items() >= expected.items()
    assert pkb.values("eval_accuracy")[-1] >= one_step.TARGET
    assert pkb.values("cost_per_converged_result") == pkb.values("cost") != []
