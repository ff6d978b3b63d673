"""The readers of lines and events."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlperf_logging.compliance_checker.mlp_parser import ruleset_400

from accelbench.mlperf import curves, log, text
from accelbench.mlperf.log import Dialect, Event
from tests.mlperf.logs import START, line, save

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
ONE_LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\x1b"))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "log.txt"


@pytest.mark.parametrize(
    ("written", "event"),
    [
        (
            ":::MLPv0.5.0 ssd 12.5 (a b.py:7) run_start",
            Event("run_start", None, 12.5, {}, "", "ssd"),
        ),
        (':::MLPv0.5.0 ssd 1 (a.py:7) k: {"a": 1}', Event("k", {"a": 1}, 1, {}, "", "ssd")),
        (':::MLL 2.5 k: {"value": 1, "metadata": {"a": 2}}', Event("k", 1, 2.5, {"a": 2})),
        (
            """:::MLL 2 k: {"value": null, "metadata": {'a': 'b'}}""",
            Event("k", None, 2, {"a": "b"}),
        ),
        (':::MLLOG {"time_ms": 2500, "key": "k", "value": 1}', Event("k", 1, 2.5, {})),
        (':::MLLOG {"time_s": 2.5, "key": "k", "value": 1}', Event("k", 1, 2.5, {})),
    ],
)
def test_each_dialect(path, written, event):
    assert list(log.events(save(path, [written]))) == [event]


@given(ONE_LINE, ONE_LINE, JSON)
def test_an_event_is_found_among_other_output(path, before, after, value):
    [event] = log.events(save(path, [before, f"{before}{line(1, 'k', value)}{after}", after]))
    assert (event.key, json.dumps(event.value), event.time) == ("k", json.dumps(value), START + 1)


def test_an_event_may_quote_the_marker(path):
    quoting = line(1, "k", "grep ':::MLLOG ' log")
    [event] = log.events(save(path, [quoting]))
    assert (event.value, log.parse_line(quoting)) == ("grep ':::MLLOG ' log", event)


@given(st.integers(0, len(line(1, "a", 1))))
def test_a_line_cut_anywhere_is_no_event_and_hides_none(path, cut):
    first, second = line(1, "a", 1), line(2, "b", 2)
    keys = [event.key for event in log.events(save(path, [first[:cut] + second]))]
    assert keys == ["a", "b"][cut < len(first) :]


@given(st.data())
def test_no_line_is_passed_over_that_the_official_parser_fails_on(path, data):
    whole = line(1, "unread", data.draw(JSON), note=data.draw(JSON))
    start = data.draw(st.integers(len(Dialect.MLLOG), len(whole)))
    insert = data.draw(st.text('{}[]",:\\.-+eEu01\t\x01 ', max_size=2))
    damaged = whole[:start] + insert + whole[start + data.draw(st.integers(0, 3)) :]
    if not list(log.scan(save(path, [damaged]), Dialect.MLLOG, keys=())):
        assert ruleset_400.string_to_logline(0, damaged.strip())


@given(st.binary(), st.sampled_from(Dialect))
def test_no_bytes_make_the_reader_fail(path, content, dialect):
    path.write_bytes(b"\n" + dialect.encode() + content)
    assert len(list(log.scan(path, dialect))) == 1


@given(st.lists(ONE_LINE, min_size=1), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(2, 9))
def test_lines_do_not_depend_on_where_a_block_ends(path, lines, ending, size):
    path.write_bytes(ending.join(["start", *lines]).encode("utf-8-sig"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_BYTES", size + 2)
        assert b"".join(text.blocks(path)).decode() == "\n".join(["start", *lines])


def test_the_limits(path, monkeypatch):
    path.write_bytes(gzip.compress(b"x" * (text.MAX_LINE_BYTES + 1)))
    with pytest.raises(text.Unreadable, match="a line beyond the limit of 16 MiB"):
        list(text.blocks(path))
    monkeypatch.setattr(text, "MAX_UNPACKED_BYTES", 2 << 20)
    with pytest.raises(text.Unreadable, match="unpacks to more than the limit"):
        list(text.blocks(path))


def samples_of(events):
    found = curves.Curves()
    for event in events:
        found.add(event)
    return list(found.samples())


def test_only_real_numbers_become_samples():
    values = {"real": 0.25, "null": None, "nan": float("nan"), "text": "1", "truth": True}
    [sample] = samples_of(Event(key, value, 7, {"step": 3}) for key, value in values.items())
    assert (sample.metric, sample.value, sample.timestamp) == ("real", 0.25, 7)
    assert sample.metadata["step"] == 3


def test_a_long_series_is_thinned_evenly_and_keeps_its_ends():
    values = [sample.value for sample in samples_of(Event("k", n, n, {}) for n in range(50_000))]
    assert (len(values), values[0], values[-1]) == (curves.MAX_SAMPLES_PER_KEY, 0, 49_999)
    assert values[50] == pytest.approx(25_250, abs=100)


def test_ever_new_keys_do_not_make_ever_more_samples():
    events = [Event(key, 1, 0, {}) for key in (*map(str, range(5000)), "eval_accuracy")]
    metrics = [sample.metric for sample in samples_of(events)]
    assert (len(metrics), metrics[-1]) == (curves.MAX_KEYS + 1, "eval_accuracy")
