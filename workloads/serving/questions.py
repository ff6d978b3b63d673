"""Questions that even a tiny model answers. A broken quantisation is fast, and does not."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from . import endpoint
from .request import Request

QUESTIONS = {
    "What is the capital of France?": "Paris",
    "What is the capital of Japan?": "Tokyo",
    "What is the capital of Germany?": "Berlin",
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "Who developed the theory of relativity?": "Einstein",
    "What is the largest planet in the solar system?": "Jupiter",
    "What is the largest ocean on Earth?": "Pacific",
    "What is the highest mountain on Earth?": "Everest",
    "On which continent is Kenya?": "Africa",
    "Which language is spoken in Mexico?": "Spanish",
}
"""Model-labelled. No answer stands in a prompt, so a model that only repeats it gets none right."""
PASS_MARK = 7

# Without a chat template, an example is what makes a model answer, and at once.
_WITH_EXAMPLE = "Question: What is the capital of Italy?\nAnswer: Rome\nQuestion: {}\nAnswer:"
_TOKENS = {"completions": (16,), "chat": (24, 160)}
"""A model that reasons first gets a second try, with as much room as the least context has."""
_AT_ONCE = 4


class Mistake(NamedTuple):
    question: str
    answer: str


def mistakes(request: Request) -> list[Mistake]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(filter(None, pool.map(lambda each: _ask(request, each), QUESTIONS)))


def _ask(request: Request, question: str) -> Mistake | None:
    prompt = question if request.api == "chat" else _WITH_EXAMPLE.format(question)
    for most_tokens in _TOKENS[request.api]:
        answer = endpoint.complete(request, prompt, most_tokens)
        if re.search(rf"\b{QUESTIONS[question]}", answer.text, re.IGNORECASE):
            return None
        if not answer.is_cut_short:
            break
    return Mistake(question, answer.text)
