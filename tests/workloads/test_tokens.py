"""Megatron's token files, the sequences that are cut from them, and their order."""

import os
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench.benchmarks.training.c4 import C4
from accelbench.datasets import inventory
from accelbench.storage.folder import Folder
from accelbench.workloads.data import megatron
from accelbench.workloads.data.megatron import TokenFile
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.training.inputs import order
from accelbench.workloads.training.inputs.loader import Loader
from accelbench.workloads.training.inputs.tokens import TRAINING, VALIDATION, Tokens
from tests.datasets import made_tokens
from tests.lab import peers

LLAMA = 128_256
_MEGATRON = """
import sys, types, numpy as np, torch
from megatron.core.datasets import gpt_dataset as gpt, indexed_dataset as indexed
from megatron.core.datasets.utils import Split
folder, length, training, validation = sys.argv[1], int(sys.argv[2]), *sys.argv[3:]
given = np.load(f"{folder}/given.npz")
documents = np.split(given["tokens"], np.cumsum(given["lengths"])[:-1])

def write(name, documents, vocabulary, parts=()):
    dtype = indexed.DType.optimal_dtype(vocabulary)
    builder = indexed.IndexedDatasetBuilder(f"{folder}/{name}.bin", dtype)
    for document in documents:
        builder.add_item(torch.from_numpy(document % vocabulary))
        builder.end_document()
    for part in parts:
        builder.add_index(f"{folder}/{part}")
    builder.finalize(f"{folder}/{name}.idx")

def cut(name, split):
    low = indexed.IndexedDataset(f"{folder}/{name}")
    tokenizer = types.SimpleNamespace(vocab_size=128256, eod=128001, unique_identifiers={})
    config = gpt.GPTDatasetConfig(
        random_seed=1, sequence_length=length, tokenizer=tokenizer, path_to_cache=f"{folder}/cache",
        reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
    )
    rows = gpt.GPTDataset(low, name, np.arange(len(low), dtype=np.int32), None, split, config)
    rows = [rows[number] for number in range(len(rows))]
    assert all(row["loss_mask"].all() for row in rows)
    return np.array([(row["tokens"], row["labels"]) for row in rows])

write(validation, documents, 128256)
write("narrow", documents, 32000)
write("part", documents[50:], 128256)
write(training, documents[:50], 128256, ["part"])
shuffled = cut(training, Split.train)
# MLPerf does not shuffle the validation set. Megatron has no switch for that, so it is patched.
np.random.RandomState = lambda seed: types.SimpleNamespace(shuffle=lambda array: None)
np.savez(f"{folder}/cut.npz", training=shuffled, validation=cut(validation, Split.valid))
"""


@pytest.mark.slow
def test_megatron_writes_the_same_files_and_cuts_the_same_sequences(tmp_path):
    random = np.random.default_rng(1)
    lengths = random.geometric(1 / 40, 500)
    tokens = random.integers(LLAMA, size=lengths.sum())
    np.savez(tmp_path / "given.npz", tokens=tokens, lengths=lengths)
    peers.run(_MEGATRON, tmp_path, 16, TRAINING, VALIDATION)

    for name, vocabulary, dtype in (
        (VALIDATION, LLAMA, "int32"),
        (TRAINING, LLAMA, "int32"),
        ("narrow", 32_000, "uint16"),
    ):
        (file := TokenFile(f"{tmp_path}/{name}", vocabulary)).read_through()
        assert (file.read(0, file.tokens) == tokens % vocabulary).all()
        made_tokens.write_pair(tmp_path / "made", tokens % vocabulary, lengths, dtype)
        for end in ("bin", "idx"):
            theirs = (tmp_path / f"{name}.{end}").read_bytes()
            assert (tmp_path / f"made.{end}").read_bytes() == theirs
    assert inventory.take(C4, Folder(str(tmp_path))).is_partial

    ours, theirs = Tokens(str(tmp_path), 16, LLAMA), np.load(tmp_path / "cut.npz")
    assert len(ours.train_keys) == len(theirs["training"]) > 1024
    held_out = [ours.load(key, None) for key in ours.eval_keys]
    assert np.array_equal(held_out, theirs["validation"][:1024])


@pytest.fixture(scope="module")
def stem(tmp_path_factory):
    return str(tmp_path_factory.mktemp("tokens") / "some")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 65_535), max_size=9), min_size=1).filter(any),
    st.sampled_from(["int32", "uint16"]),
    st.data(),
)
def test_any_documents_are_read_back_and_any_cut_is_refused(stem, documents, dtype, data):
    tokens = [token for document in documents for token in document]
    made_tokens.write_pair(stem, tokens, list(map(len, documents)), dtype)
    (file := TokenFile(stem, 65_536)).read_through()
    start = data.draw(st.integers(0, len(tokens) - 1))
    read = file.read(start, file.tokens - start)
    assert (read.dtype, read.tolist()) == (np.int32, tokens[start:])

    path = stem + data.draw(st.sampled_from([".bin", ".idx"]))
    os.truncate(path, data.draw(st.integers(0, os.path.getsize(path) - 1)))
    with pytest.raises(DataError, match=f"^{path} "):
        TokenFile(stem, 65_536)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 34 + 12 * 5 - 1), st.integers(1, 255))
def test_any_changed_byte_of_a_header_length_or_offset_is_refused(stem, place, change):
    made_tokens.write_pair(stem, range(20), [3, 0, 9, 1, 7])
    content = bytearray((index := Path(f"{stem}.idx")).read_bytes())
    content[place] ^= change
    index.write_bytes(content)
    with pytest.raises(DataError, match=r"some\.idx"):
        TokenFile(stem, 20).read_through()


def test_a_file_is_read_through_in_pieces(stem, monkeypatch):
    monkeypatch.setattr(megatron, "_AT_ONCE", 2)
    made_tokens.write_pair(stem, range(21), [3, 0, 9, 1, 8])
    TokenFile(stem, 21).read_through()
    with pytest.raises(DataError, match="token 20 has the id 20"):
        TokenFile(stem, 20).read_through()


def counting(folder, train_tokens, eval_tokens):
    """Each token is its place in its file, and validation's are counted from 50,000."""
    made_tokens.write_pair(folder / TRAINING, range(train_tokens), [1, train_tokens - 1])
    made_tokens.write_pair(folder / VALIDATION, np.arange(eval_tokens) + 50_000, [eval_tokens])
    return str(folder)


def copied(arrays):
    return [array.copy() for array in arrays]


def stream(dataset, steps, size=6, first_step=0, seed=1, **where):
    with Loader(dataset, **where) as loader:
        batches = loader.training(size, seed, copied, first_step)
        return np.array([next(batches) for _ in range(steps)])


def test_evaluation_takes_the_first_1024_sequences_in_order(tmp_path):
    with Loader(Tokens(counting(tmp_path, 9, 9000), 8, LLAMA)) as loader:
        tokens, following, is_real = map(
            np.concatenate, zip(*loader.evaluation(96, copied), strict=True)
        )
    assert tokens.dtype == following.dtype == np.int32
    assert tokens[is_real].ravel().tolist() == list(range(50_000, 50_000 + 1024 * 8))
    assert (following == tokens + 1).all()


def test_an_epoch_has_each_whole_sequence_once_and_the_next_has_another_order(tmp_path):
    dataset = Tokens(counting(tmp_path, 61 * 8, 17), 8, LLAMA)
    assert (len(dataset.train_keys), len(dataset.eval_keys)) == (60, 2)
    batches = stream(dataset, 20)
    first, second = batches[:, 0].reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(60 * 8))
    assert (batches[:, 1] == batches[:, 0] + 1).all()
    other_seed = stream(dataset, 10, seed=2)[:, 0].ravel()
    assert len({tuple(each) for each in (first, second, other_seed, range(60 * 8))}) == 4


@pytest.mark.parametrize("kind", [lambda keys: keys, np.array], ids=["range", "array"])
@pytest.mark.parametrize("sequences", [4, 12, 25])
def test_a_resumed_run_goes_on_in_the_same_order_on_any_hosts(tmp_path, kind, sequences):
    class Seeded(Tokens):
        def load(self, key, seed):
            return super().load(key, seed)[0], seed % 2**31

    dataset = Seeded(counting(tmp_path, sequences * 8 + 1, 9), 8, LLAMA)
    dataset.train_keys = kind(dataset.train_keys)
    whole = stream(dataset, 14)
    for first in (1, 2, 9):
        shares = [stream(dataset, 5, first_step=first, host=host, hosts=2) for host in range(2)]
        assert np.array_equal(np.concatenate(shares, axis=2), whole[first : first + 5])


def test_the_order_of_a_set_too_long_for_a_table_is_there_at_any_step():
    keys = next(order.batches(range(10**10), 1, 10**15, 1000, np.arange(1000)))
    assert len(set(keys)) == 1000
    assert np.histogram(keys, 4, (0, 10**10))[0] == pytest.approx(250, abs=50)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 300), st.integers(0, 2**32))
def test_every_shuffle_is_a_permutation(total, seed):
    keys = range(7, 7 + total)
    assert sorted(next(order.batches(keys, seed, total, total, np.arange(total)))) == list(keys)


def test_neighbours_in_the_order_are_no_neighbours_in_the_file():
    total = 2_562_767  # MLPerf's.
    keys = next(order.batches(range(total), 5, 0, 8001, np.arange(8001)))
    for tenths in (keys * 10 // total, keys % 10):
        pairs = np.array(list(Counter(pairwise(tenths)).values()))
        assert len(pairs) == 100
        assert ((pairs - 80) ** 2 / 80).sum() < 150  # Chi-squared, at one in a thousand.


@pytest.mark.parametrize("token", [-1, 100])
def test_an_id_outside_the_vocabulary_stops_training_once_it_is_read(tmp_path, token):
    folder = made_tokens.write(tmp_path, 97, 9, 100)
    made_tokens.write_pair(folder / TRAINING, [99] * 96 + [token], [97])
    dataset = Tokens(str(folder), 8, 100)  # This is before the clock, so it reads no token.
    with pytest.raises(DataError, match=rf"{TRAINING}.bin is corrupt.* 96 has the id {token},"):
        stream(dataset, 2)


def test_files_that_are_absent_too_short_or_cut_while_in_use_are_named(tmp_path):
    with pytest.raises(DataError, match=f"Cannot read .*{TRAINING}.idx: No such file"):
        Tokens(str(tmp_path), 8, 100)
    folder = str(made_tokens.write(tmp_path, 97, 8, 100))
    with pytest.raises(DataError, match=f"{VALIDATION}.bin has 8 tokens, and a sequence takes 9"):
        Tokens(folder, 8, 100)
    dataset = Tokens(folder, 4, 100)
    os.truncate(f"{folder}/{TRAINING}.bin", 96 * 4)
    with pytest.raises(DataError, match=f"{TRAINING}.bin was cut short"):
        dataset.load(dataset.train_keys[-1], 1)
