"""The pinned torchtitan and MaxText themselves: toys on the CPU, and the full models' settings."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import uv

from accelbench.benchmarks.from_yaml import trains
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B, MINI
from tests.driver import ROOT
from tests.lab import conda, require_programs

pytestmark = pytest.mark.long

TITAN_SETTINGS = """
import json, sys, torch
from titan.__main__ import llama
from torchtitan.components.quantization import float8
from torchtitan.config import ConfigManager

float8.has_cuda_capability = lambda *_: True
config = ConfigManager().parse_args(["--module=__main__", "--config=llama", *sys.argv[1:]])
config.model_spec.model.update_from_config(config=config)
with torch.device("meta"):
    model = config.model_spec.model.build()
size = {"seq_len": config.training.seq_len, "local_batch_size": config.training.local_batch_size}
inputs, labels = next(iter(config.dataloader.build(dp_rank=0, **size)))
print(json.dumps({
    "parameters": sum(each.numel() for each in model.parameters()),
    "fp8_layers": sum(isinstance(each, float8.Float8Linear) for each in model.modules()),
    "batch": list(labels.shape),
    "tokens": [int(labels.min()) >= 0, int(labels.max()) > 128_000],
    "last_position": int(inputs["positions"][0, -1]),
    "compiled": config.compile.enable,
    "dtype": config.training.mixed_precision_param,
}))
"""
MAXTEXT_SETTINGS = """
import json, sys
from maxtext.configs import pyconfig

config = pyconfig.initialize(["maxtext/trainers/pre_train/train.py", *sys.argv[1:]])
print(json.dumps(config.get_keys(), default=str))
"""


def python_of(name):
    folder = Path(os.environ["XDG_CACHE_HOME"], "accelbench/environments")
    [python] = folder.glob(f"{name}-cpu-*/bin/python")
    return python


def last_json(command, folder, **variables):
    env = os.environ | trains.variables("short") | {"ACCELBENCH_SCALE": "short"} | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def output(pkb):
    return "".join(path.read_text() for path in pkb.run_folder.glob("*/*-host0.std*"))


def test_torchtitan(pkb):
    flags = ["--num_vms=2", "--torchtitan_ranks_per_host=2", "--torchtitan_batch=3"]
    pkb("--benchmarks=torchtitan", "--cloud=Local", "--torchtitan_steps=20", *flags)
    [speed] = pkb.samples("tokens_per_second")
    expected = {"scale": "mini", "engine_version": "0.3.0", "train_batch_size": "12"}
    assert speed["labels"].items() >= expected.items()
    assert f"size: {MINI.parameters:,} total parameters" in output(pkb)
    each = [int(n.replace(",", "")) for n in re.findall(r"tps: ([\d,]+)", output(pkb))]
    assert len(each) == 5  # One rank speaks for each machine.
    assert speed["value"] == pytest.approx(4 * 3 / sum(1 / n for n in each[2:]), rel=0.2)
    assert all(5 < loss < 7 for loss in pkb.values("loss"))

    command = [python_of("torchtitan"), "-c", TITAN_SETTINGS, "--training.steps=50"]
    gpus = {"ACCELBENCH_DEVICE_KIND": "gpu", "ACCELBENCH_DEVICE_MEMORY_GIB": "79.6"}
    for precision, ranks, fp8_layers, batch in [("bfloat16", "8", 0, 2), ("fp8", "4", 5 * 32, 1)]:
        given = {"precision": precision, "WORLD_SIZE": ranks, "LOCAL_RANK": "0"}
        assert last_json(command, ROOT / "workloads", **gpus, **given) == {
            "parameters": 8_030_261_248,
            "fp8_layers": fp8_layers,
            "batch": [batch, 8192],
            "tokens": [True, True],
            "last_position": 8191,
            "compiled": True,
            "dtype": "bfloat16",
        }


@pytest.fixture
def python_3_12(tmp_path, monkeypatch):
    """uv would fetch one from GitHub, which a test may not reach."""
    if subprocess.run([uv.find_uv_bin(), "python", "find", "3.12"], capture_output=True).returncode:
        require_programs("micromamba")
        conda.create(tmp_path / "python", "python=3.12")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}/python/bin")


@pytest.mark.usefixtures("python_3_12")
def test_maxtext(pkb):
    pkb("--benchmarks=maxtext", "--cloud=Local", "--maxtext_steps=12", "--maxtext_batch=3")
    [speed] = pkb.samples("tokens_per_second")
    expected = {"scale": "mini", "engine_version": "0.2.5", "train_batch_size": "3"}
    assert speed["labels"].items() >= expected.items()
    steps = re.findall(r"seconds: ([\d.]+), .* total_weights: (\d+)", output(pkb))[5:]
    assert [int(tokens) for _, tokens in steps] == [3 * MINI.sequence_length] * 7  # No padding.
    seconds = sum(float(each) for each, _ in steps)
    assert speed["value"] == pytest.approx(7 * 3 * MINI.sequence_length / seconds, rel=0.1)
    assert pkb.values("loss")[-1] < pkb.values("loss")[0]

    # Its parser looks at the devices, so they are the CPU's, whatever the settings are for.
    script = 'source settings.sh; "$0" -c "$1" model_name=llama3.1-8b "${settings[@]}"'
    command = ["bash", "-c", script, python_of("maxtext"), MAXTEXT_SETTINGS]
    whole = {
        "num_decoder_layers": LLAMA31_8B.layers,
        "emb_dim": LLAMA31_8B.width,
        "mlp_dim": LLAMA31_8B.feed_forward_width,
        "num_query_heads": LLAMA31_8B.heads,
        "num_kv_heads": LLAMA31_8B.key_value_heads,
        "vocab_size": 128_256,
        "max_target_length": 8192,
        "logits_via_embedding": False,
        "attention": "flash",
    }
    chips = [
        ("v6e", "bfloat16", {"per_device_batch_size": 3, "sa_block_kv_dq": 2048}),
        ("7x", "fp8", {"per_device_batch_size": 1, "quantization": "fp8_full"}),
    ]
    for model, precision, own in chips:
        given = {"ACCELBENCH_DEVICE_KIND": "cpu", "ACCELBENCH_DEVICE_MODEL": model}
        found = last_json(command, ROOT / "workloads/maxtext", precision=precision, **given)
        assert {key: found[key] for key in whole | own} == whole | own
