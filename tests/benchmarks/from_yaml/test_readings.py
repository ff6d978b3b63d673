"""Finding metrics in a program's output."""

import json
import statistics

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accelbench.benchmarks.from_yaml import readings
from accelbench.benchmarks.from_yaml.readings import Reading
from accelbench.config.tree import Node

SPEED, LOSS = {"pattern": r"tokens/s: (\S+)"}, {"json": "eval.loss"}


@pytest.fixture
def find(tmp_path):
    def in_output(keys, stdout, stderr=b""):
        paths = tmp_path / "out", tmp_path / "err"
        for path, content in zip(paths, (stdout, stderr), strict=True):
            path.write_bytes(content)
        [matches] = readings.find([Reading.read("it", Node(keys, "metrics.it"))], [paths])
        return matches

    return in_output


def values(matches):
    return [match.value for match in matches.kept]


def test_a_pattern_reads_both_streams_as_a_terminal_shows_them(find):
    stdout = b"\xff\x00 tokens/s: \x1b[1;32m1.5\x1b[0m\r\ntokens/s: 2 tokens/s: 3e2\ntokens/s: 4"
    assert values(find(SPEED, stdout, b"\rtokens/s: 5\rtokens/s: 6\r")) == [1.5, 2, 300, 4, 5, 6]
    assert values(find({"pattern": r"^t (\d)$"}, b"t 1\r\nat 2\nt 3\n")) == [1, 3]


def test_what_tput_prints_to_end_a_style_is_no_part_of_a_number(find):
    assert values(find(SPEED, b"tokens/s: \x1b[1m5\x1b(B\x1b[m\n")) == [5]


def test_json_is_read_from_standard_output_alone(find):
    stdout = b"""{"eval": {"loss": 1}}
        [rank0]: {"eval.loss": "2.5"}
        {"eval": {"loss": null}}
        {"eval": 7}
        {"eval": {"loss": 9
        {'eval': {'loss': 9}}
        {"eval": {"loss": 0}}
    """
    assert values(find(LOSS, stdout + b'{"a":' * 5000, b'{"eval.loss": 9}\n')) == [1, 2.5, 0]


@pytest.mark.parametrize("value", ["true", "[1]", '"soon"', "9" * 400])
def test_json_that_is_no_number_spoils_its_metric(find, value):
    matches = find(LOSS, f'{{"eval.loss": 1}}\n{{"eval.loss": {value}}}'.encode())
    assert (values(matches), "is not a number" in str(matches.fault)) == ([], True)


def test_commas_are_read_only_when_they_are_declared(find):
    output = b"tokens/s: 999\ntokens/s: 1,001\n"
    assert "add `thousands: ','`" in str(find(SPEED, output).fault)
    assert values(find(SPEED | {"thousands": ","}, output)) == [999, 1001]
    assert find(SPEED | {"thousands": ","}, b"tokens/s: 1,5").fault


def test_a_line_past_the_limit_gives_no_half_number(find, caplog):
    long = b"." * (readings.LONGEST_LINE - 12) + b"tokens/s: 12345 tokens/s: 6"
    assert values(find(SPEED, long + b"\ntokens/s: 7\n")) == [7]
    assert "over 1 MiB" in caplog.text


def test_past_the_limit_the_samples_stand_for_all_matches(find, monkeypatch):
    monkeypatch.setattr(readings, "MOST_SAMPLES", 1000)
    output = b"".join(b"tokens/s: %d\n" % step for step in range(64_000))
    matches = find(SPEED, output)
    kept = values(matches)
    assert (matches.count, len(kept)) == (64_000, 1001)
    assert kept[-1] == 63_999
    assert kept == sorted(kept) == values(find(SPEED, output))
    assert statistics.median(kept) == pytest.approx(32_000, rel=0.1)
    assert statistics.mean(step % 2 for step in kept) == pytest.approx(0.5, abs=0.05)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.floats(allow_nan=False), st.binary(max_size=20)), max_size=8))
def test_numbers_are_found_among_any_other_bytes(find, parts):
    output = b"".join(
        f"tokens/s: {number!r}\n{json.dumps({'eval': {'loss': number}})}\n".encode() + noise + b"\n"
        for number, noise in parts
    )
    numbers = [number for number, _ in parts]
    assert values(find(SPEED, output)) == values(find(LOSS, output)) == numbers


def test_the_trace_of_set_x_holds_no_result(find):
    trace = b"+ train --min tokens/s: 9\n++ echo 'tokens/s: 1'\ntokens/s: 2\n"
    assert values(find(SPEED, b"+ tokens/s: 1\n", trace)) == [1, 2]


def test_json_is_found_whatever_follows_it_on_its_line(find):
    stdout = b'{"eval.loss": 1} saved\n{"eval.loss": 2}{"eval.loss": 3}\n{"a": {"eval.loss": 9}\n'
    assert values(find(LOSS, stdout)) == [1, 2, 3]
