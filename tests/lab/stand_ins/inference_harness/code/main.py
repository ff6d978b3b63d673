"""Replays the logs in the scratch path's `lab` folder, which also holds the GPUs and notes."""

import argparse
import getpass
import json
import os
import shutil
import sys
from pathlib import Path

from common.system_list import detect

SCRATCH, IS_V5 = Path(os.environ["MLPERF_SCRATCH_PATH"]), Path("VERSION").exists()
LAB = json.loads((SCRATCH / "lab/state.json").read_text())

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--action", required=True)
parser.add_argument("--benchmarks", choices=["ssd-mobilenet", "resnet50", "stable-diffusion-xl"])
parser.add_argument("--scenarios", choices=["SingleStream", "Offline", "Server"])
parser.add_argument("--test_mode", choices=["PerformanceOnly", "AccuracyOnly"])
parser.add_argument("--test_run" if IS_V5 else "--fast", action="store_true")
parser.add_argument("--server_target_qps", type=float if IS_V5 else int)
parser.add_argument("--offline_expected_qps", type=float)
parser.add_argument("--gpu_batch_size", type=int)
asked = parser.parse_args()
visible = os.environ["NVIDIA_VISIBLE_DEVICES"]
with (SCRATCH / "lab/calls").open("a") as calls:
    print(json.dumps({"gpus": visible, **vars(asked)}), file=calls)
assert Path.cwd().samefile("/work")
assert os.getuid() or Path("/in-the-image").exists()  # In Enroot and in a pod it is root.
assert getpass.getuser()


def step(made, *needed):
    if missing := [str(path) for path in needed if not Path(path).exists()]:
        sys.exit(f"{asked.action} lacks {missing}")
    if asked.action == LAB.get("fails"):
        sys.exit("truncated archive")
    Path(made).mkdir(parents=True, exist_ok=True)


def engine():
    """Like the real one, it does nothing and succeeds if the system has no settings."""
    if IS_V5:
        system = os.environ["SYSTEM_NAME"]
        is_known = Path(f"configs/{system}/{asked.scenarios}/{asked.benchmarks}.py").exists()
    else:
        system = detect(LAB["pci_id"], LAB["count"] if visible == "all" else visible.count("GPU-"))
        config = Path(f"configs/{asked.benchmarks}/{asked.scenarios}/config.json")
        is_known = system in json.loads(config.read_text())
    if not is_known:
        sys.exit(0)
    return f"build/engines/{system}/{asked.benchmarks}/{asked.scenarios}/{asked.gpu_batch_size}"


model, data, ready = (
    SCRATCH / folder / str(asked.benchmarks) for folder in ("models", "data", "preprocessed_data")
)
if asked.action == "download_model":
    step(model)
elif asked.action == "download_data":
    step(data, *[SCRATCH / "data/imagenet/1.JPEG"] * (asked.benchmarks == "resnet50"))
elif asked.action == "preprocess_data":
    step(ready, data)
elif asked.action == "generate_engines":
    step(engine(), "build/harness", model, ready)
else:
    logs = Path(os.environ["LOG_DIR"], "system_TRT", asked.benchmarks, asked.scenarios)
    step(logs, engine())
    is_too_fast = asked.scenarios == "Server" and (asked.server_target_qps or 0) > LAB["serves"]
    for path in (SCRATCH / "lab" / ("INVALID" if is_too_fast else asked.scenarios)).iterdir():
        if path.name != "accuracy.txt" or asked.test_mode == "AccuracyOnly":
            shutil.copy(path, logs)
