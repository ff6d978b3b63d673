import pytest

from accelbench.workloads.serving.answer import Answer, Reader
from accelbench.workloads.serving.events import BadStream
from tests.workloads.serving.client import event

DONE = b"data: [DONE]\n\n"


def text(words, reason=None, **more):
    return event(choices=[{"text": words, "finish_reason": reason}], **more)


def delta(**fields):
    return event(choices=[{"delta": fields}])


def counts(output_tokens, **more):
    return {"prompt_tokens": 7, "completion_tokens": output_tokens, **more}


def read(*pieces):
    """The first piece comes at 1 s, the second at 2 s, and so on."""
    reader = Reader(answer := Answer(0), keeps_text=True)
    for now, piece in enumerate(pieces, 1):
        reader.feed(piece, now, lag=now / 100)
    reader.finish()
    return answer, reader.is_whole


@pytest.mark.parametrize("field", ["content", "reasoning", "reasoning_content"])
def test_the_first_token_is_the_first_text_of_any_kind(field):
    opening = delta(role="assistant", content=""), delta(content=None)
    answer, _ = read(*opening, delta(**{field: "a"}), delta(content="b"))
    assert (answer.first, answer.first_lag, answer.last, answer.last_lag) == (3, 0.03, 4, 0.04)
    assert answer.text == ("ab" if field == "content" else "b")


@pytest.mark.parametrize(
    "pieces",
    [
        [text("a"), text("b", "length"), event(choices=[], usage=counts(2)), DONE],
        [text("a"), text("b", "length", usage=counts(2)), DONE],
        [text("a"), text("b"), text("", "length", usage=counts(2))],
        [text("a", usage=counts(1)), text("b", "length", usage=counts(2)), DONE],
        [text("a", usage=None), text("b", "length"), event(usage=counts(2)), DONE],
    ],
    ids=["alone", "with text", "with the reason", "in every chunk", "without choices"],
)
def test_usage_is_read_wherever_it_comes_and_adds_no_time(pieces):
    answer, is_whole = read(*pieces)
    assert is_whole
    assert (answer.input_tokens, answer.output_tokens, answer.first, answer.last) == (7, 2, 1, 2)


def test_last_tokens_without_text_are_timed_by_the_finish():
    answer, _ = read(text("a"), text("b"), text(""), text("", "stop"), event(usage=counts(4)))
    assert answer.last == 4


@pytest.mark.parametrize(
    ("more", "cached"),
    [
        ({"usage": counts(1)}, None),
        ({"usage": counts(1, prompt_tokens_details=None)}, None),
        ({"usage": counts(1, prompt_tokens_details={"cached_tokens": 0})}, 0),
        ({"usage": counts(1, prompt_tokens_details={"cached_tokens": 6})}, 6),
        ({"timings": {"cache_n": 5, "prompt_ms": 1.5}}, 5),
    ],
)
def test_cached_tokens_are_read_and_unknown_is_not_zero(more, cached):
    assert read(text("a", **more))[0].cached_tokens == cached


@pytest.mark.parametrize("pieces", [[], [text("a", usage=counts(1))], [text("a", "length")]])
def test_a_stream_that_just_ends_is_not_whole(pieces):
    assert not read(*pieces)[1]


@pytest.mark.parametrize(
    ("piece", "said"),
    [
        (event(error={"message": "no memory"}), "no memory"),
        (text("", "abort"), "finish_reason abort"),
        (b"data: <html>\n\n", "<html>"),
        (b'data: {"choices": [{"text": "\xff"}]}\n\n', "choices"),
        (event(usage={"completion_tokens": "many"}), "many"),
    ],
)
def test_errors_and_nonsense_are_raised(piece, said):
    with pytest.raises(BadStream, match=said):
        read(text("a"), piece)
