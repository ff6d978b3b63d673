"""Slips of a new user, each answered with what was probably meant."""

import pytest

from accelbench import errors
from accelbench.cli.main import main
from accelbench.runner.failover import Failover

PLAN = "--benchmarks=mlperf --project=p --dry_run"


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("nighty", "Did you mean 'nightly'?"),
        ("run", "pkb --benchmarks=NAME"),
        ("report today", "pkb report takes only flags."),
        ("nightly nightly/local.yaml", "'--benchmark_config_file=nightly/local.yaml'?"),
        ("--benchmark_config_file=nightly/locl.yaml", "Did you mean 'nightly/local.yaml'?"),
        (f"{PLAN} --machine_type=H100", "These have that GPU: a3-highgpu-1g,"),
        (f"{PLAN} --machine_type=t4", "--gpu_type=t4"),
        (f"{PLAN} --machine_type=v6e-8", "Did you mean '--tpu_type=v6e-8'?"),
        (f"{PLAN} --machine_type=A2-highgpu-8g", "Did you mean 'a2-highgpu-8g'?"),
        (f"{PLAN} --machine_type=p4d.24xlarge", "GCP has no machine type 'p4d.24xlarge'."),
    ],
)
def test_a_slip(capsys, typed, answer):
    assert main(typed.split()) == 1
    assert answer in capsys.readouterr().err


def test_help_is_also_a_word(capsys):
    assert main(["help"]) == 0
    assert "pkb nightly" in capsys.readouterr().out


def test_a_zone_that_the_cloud_does_not_know_leads_to_the_doctor():
    failover = Failover(["us-central1-z", "us-central1-a"], str)
    assert not failover.after(errors.Resource.CreationError("Unknown zone."))
    assert "us-central1-z: Unknown zone.\n`pkb doctor`" in str(failover.final_error("a machine"))
