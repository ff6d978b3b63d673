"""The token loader on one core, beside Megatron's, and its memory as the data grows."""

import os
import statistics
import sys

import numpy as np

from accelbench.workloads.training.inputs.tokens import TRAINING
from tests.datasets import made_tokens
from tests.lab import peers
from tests.perf.measure import Program, Row, medians, ratio

_VOCABULARY, _LENGTH = 128_256, 8192
_DOCUMENTS, _TOKENS_EACH = 45_608_611, 460  # As in MLPerf's training file.
_WRITTEN_TOKENS = 50_000_000
_LEAST_RATE = 10e6
_OURS = f"""
import os, sys, time
from accelbench.workloads.training.inputs.loader import Loader
from accelbench.workloads.training.inputs.tokens import Tokens
folder, first_step, steps = sys.argv[1], *map(int, sys.argv[2:])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
with Loader(Tokens(folder, {_LENGTH}, {_VOCABULARY})) as loader:
    batches = loader.training(16, 1, lambda arrays: [a.copy() for a in arrays], first_step)
    started = time.perf_counter()
    for _ in range(steps):
        next(batches)
    print(steps * 16 * {_LENGTH} / (time.perf_counter() - started))
"""
_THEIRS = f"""
import os, sys, time, types, numpy as np, torch
from megatron.core.datasets import gpt_dataset as gpt, indexed_dataset, utils
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
torch.set_num_threads(1)
low = indexed_dataset.IndexedDataset(sys.argv[1])
tokenizer = types.SimpleNamespace(vocab_size={_VOCABULARY}, eod=0, unique_identifiers=0)
config = gpt.GPTDatasetConfig(
    random_seed=1, sequence_length={_LENGTH}, tokenizer=tokenizer, create_attention_mask=False,
    reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
)
rows = gpt.GPTDataset(low, "", np.arange(len(low), dtype=np.int32), None, utils.Split.train, config)
started = time.perf_counter()
tokens = sum(batch["tokens"].numel() for batch in torch.utils.data.DataLoader(rows, 16))
print(tokens / (time.perf_counter() - started))
"""


def _ours(folder, first_step=0, steps=380):
    return Program(sys.executable, "-c", _OURS, folder, first_step, steps)


def _hollow(folder, documents):
    """With a real index, and a hole in place of the tokens."""
    made_tokens.write(folder, 1, _LENGTH + 1, _VOCABULARY)
    made_tokens.write_index(folder / TRAINING, np.full(documents, _TOKENS_EACH, np.int32))
    os.truncate(folder / f"{TRAINING}.bin", 4 * documents * _TOKENS_EACH)
    return folder


def token_speed(lab, folder):
    """One pass over a file in the page cache. Megatron's tables are built before its clock."""
    folder = made_tokens.write(folder / "tokens", _WRITTEN_TOKENS, _LENGTH + 1, _VOCABULARY)
    programs = [_ours(folder)]
    if peers.PYTHON.exists():
        programs.append(Program(peers.PYTHON, "-c", _THEIRS, folder / TRAINING))
    else:
        print("Not measuring Megatron's loader: it needs `make peers`.", file=sys.stderr)
    rounds = [[float(program().split()[-1]) for program in programs] for _ in range(3)]
    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Row(
        "Tokens, one core",
        f"{ours / 1e6:.0f} M/s",
        f"{theirs[0] / 1e6:.0f} M/s" if theirs else "",
        f"{ours / theirs[0]:.2f} x" if theirs else "",
        f"(least {_LEAST_RATE / 1e6:.0f} M/s)",
        ours >= _LEAST_RATE,
    )


def token_memory(lab, folder):
    """At the size of MLPerf's file, beside a tenth of the data for a tenth of the steps."""
    tenth, whole = (_hollow(folder / f"c4-{n}", _DOCUMENTS // n) for n in (10, 1))
    small, large = _ours(tenth, steps=100).peak_mib(), _ours(whole, steps=1000).peak_mib()
    name, figures = "Token loader's memory, 84 GB beside 8.4", (large, small)
    sizes = (f"{peak:.0f} MiB" for peak in figures)
    yield Row(name, *sizes, f"{large / small:.2f} x", "1.1 x", large <= 1.1 * small)
    resumed, fresh = medians(5, _ours(whole, 1_199_999, 1), _ours(whole, 0, 1))
    yield ratio("  a start at the last step, beside the first", resumed, fresh, at_most=1.2)
    for each in (tenth, whole):
        (each / f"{TRAINING}.idx").unlink()


MEASUREMENTS = (token_speed, token_memory)
