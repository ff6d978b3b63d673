"""Questions that even a tiny model answers. A broken quantisation is fast, and does not."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .endpoint import Completion, complete
from .request import Request


class Question(NamedTuple):
    in_chat: str
    to_complete: str
    answer: str


QUESTIONS = (
    Question("What is the capital of France?", "The capital of France is the city of", "Paris"),
    Question("What is the capital of Japan?", "The capital of Japan is the city of", "Tokyo"),
    Question("What is the capital of Spain?", "The capital of Spain is the city of", "Madrid"),
    Question("Who wrote Romeo and Juliet?", "Romeo and Juliet is a play by", "Shakespeare"),
    Question(
        "Who developed the theory of relativity?",
        "The theory of relativity was developed by",
        "Einstein",
    ),
    Question("Which is the largest planet?", "The largest planet is the gas giant", "Jupiter"),
    Question("What is the largest ocean on Earth?", "Hawaii lies in the middle of the", "Pacific"),
    Question(
        "What is the highest mountain on Earth?",
        "The highest mountain on Earth is Mount",
        "Everest",
    ),
    Question("On which continent is Kenya?", "Kenya is a country in East", "Africa"),
    Question("Which language is spoken in Mexico?", "In Mexico, most people speak", "Spanish"),
)
"""Model-labelled. No answer stands in a prompt, so a model that only repeats it gets none right."""
PASS_MARK = 7

_TOKENS = {"completions": (2, 16), "chat": (16, 160)}
"""For a first and a second try. 160 and a question in a long chat template fit a context of 256."""
_AT_ONCE = 4


class Mistake(NamedTuple):
    prompt: str
    answer: str


def mistakes(request: Request) -> list[Mistake]:
    """Tokens are slow on a CPU. So only a model that is wordy, or reasons, is given many."""
    few_tokens, many_tokens = _TOKENS[request.api]
    said = _ask(request, QUESTIONS, few_tokens)
    undecided = [each for each in _wrong(said) if said[each].is_cut_short]
    # Second tries end as soon as the model cannot pass.
    while undecided and len(said) - len(_wrong(said)) + len(undecided) >= PASS_MARK:
        said |= _ask(request, undecided[:_AT_ONCE], many_tokens)
        del undecided[:_AT_ONCE]
    return [Mistake(_prompt(request, each), said[each].text) for each in _wrong(said)]


def _ask(
    request: Request, questions: Sequence[Question], tokens: int
) -> dict[Question, Completion]:
    def ask(question: Question) -> Completion:
        return complete(request, _prompt(request, question), tokens)

    # A server that is not ours may allow a key only one request at a time.
    with ThreadPoolExecutor(_AT_ONCE if request.is_cache_off else 1) as pool:
        return dict(zip(questions, pool.map(ask, questions), strict=True))


def _prompt(request: Request, question: Question) -> str:
    return question.in_chat if request.api == "chat" else question.to_complete


def _wrong(said: dict[Question, Completion]) -> list[Question]:
    return [each for each in said if each.answer.lower() not in said[each].text.lower()]
