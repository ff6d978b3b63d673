"""What XLA's compiler for GPUs makes of the steps: nothing that moves memory for no reason."""

import os
import re
import subprocess
import sys

import pytest

from tests.driver import ROOT
from tests.lab import cuda_compiler

pytestmark = pytest.mark.slow


def compiled(recipe):
    cuda_compiler.need()
    command = [sys.executable, "-m", "tests.workloads.step_compiler", recipe]
    variables = {**os.environ, "PYTHONPATH": str(cuda_compiler.FOLDER)}
    done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # Only sums pass between the devices.
    assert set(re.findall(r" (all-[a-z]+|collective-[a-z]+)[\w-]*\(", done.stdout)) == {
        "all-reduce"
    }
    return done.stdout


def test_resnet_pools_with_no_scatter():
    assert " scatter(" not in compiled("mlperf_resnet")


def test_the_unets_convolutions_have_their_channels_last():
    assert set(re.findall(r"dim_labels=(\w+?)_", compiled("mlperf_unet3d"))) == {"b012f"}


def test_the_transformers_loss_scatters_nothing_into_its_logits():
    scattered = re.findall(r"= \w+\[([\d,]+)\]\S* scatter\(", compiled("transformer"))
    assert set(scattered) == {"32768,512"}  # The embedding's gradient.
