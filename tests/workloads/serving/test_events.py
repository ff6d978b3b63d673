import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.workloads.serving.events import BadStream, EventParser

LINES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1, max_size=8)
EVENTS = st.lists(st.lists(LINES, min_size=1, max_size=2), max_size=4)
NOISE = st.sampled_from(["", ": ping\n", ":\n", "event: message\n", "id: 7\n", "\n", ": a\n\n"])


def parse(data, cuts=()):
    parser, edges = EventParser(), [0, *sorted(cuts), len(data)]
    return [each for a, b in itertools.pairwise(edges) for each in parser.feed(data[a:b])]


@given(EVENTS, NOISE, st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 120)))
def test_events_are_the_same_however_they_are_written_and_split(events, noise, newline, cuts):
    text = "".join(noise + "".join(f"data: {line}\n" for line in each) + "\n" for each in events)
    data = text.replace("\n", newline).encode()
    expected = ["\n".join(each).encode() for each in events]
    assert parse(data, cuts) == expected
    assert parse(data, range(len(data))) == expected


@given(st.lists(st.sampled_from([b"data:", b" ", b"\r", b"\n", b"\xff", b":", b"x", b"error"])))
def test_any_bytes_give_the_same_whole_as_one_at_a_time(parts):
    data, found = b"".join(parts), []
    for cuts in [(), range(len(data))]:
        found.append("an error")
        with contextlib.suppress(BadStream):
            found[-1] = parse(data, cuts)
    assert found[0] == found[1]


def test_a_byte_order_mark_and_a_missing_space_are_allowed():
    assert parse(b"\xef\xbb\xbfdata:1\n\ndata:  2\n\ndata: unfinished\n") == [b"1", b" 2"]


@pytest.mark.parametrize("data", [b"event: error\ndata: no memory\n\n", b"error: no memory\n\n"])
def test_an_error_event_is_raised(data):
    with pytest.raises(BadStream, match=r"^no memory$"):
        parse(data)


def test_an_endless_event_is_refused():
    with pytest.raises(BadStream, match="longer than 16 MiB"):
        parse(b"data: " + b"x" * (17 << 20))
