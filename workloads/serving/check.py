"""Before any load: that the server answers, with which model and engine, and sensibly."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..data.reporting import DataError, shown
from . import connection, endpoint, questions
from .request import Request

_MOST_LISTED = 10
_MOST_QUOTED = 80


class _Engine(NamedTuple):
    name: str
    version_paths: tuple[str, ...]
    version_field: str = "version"


_ENGINES = {
    "vllm": _Engine("vllm", ("/version",)),
    "sglang": _Engine("sglang", ("/server_info", "/get_server_info")),
    "tensorrt_llm": _Engine("tensorrt-llm", ("/version",)),
    "llamacpp": _Engine("llama.cpp", ("/props",), "build_info"),
}
"""By the `owned_by` of a model. The /version of any other server may be that of a gateway."""


def run(request: Request, folder: Path) -> dict[str, Any]:
    card = _model_card(request)
    request = dataclasses.replace(request, model=card["id"])
    asked, mistakes = 0, []
    if request.checks_answers:
        asked, mistakes = len(questions.QUESTIONS), questions.mistakes(request)
    else:
        endpoint.complete(request, "Hello", 1)  # Only an answer shows that the API is there.
    correct, problems = asked - len(mistakes), []
    if asked and correct < questions.PASS_MARK:
        question, answer = mistakes[0]
        problems.append(
            f"The model answered {correct} of {asked} simple questions, and a sound one answers at "
            f'least {questions.PASS_MARK}. To "{question}" it said {_quoted(answer)}. Its '
            "weights, quantisation or chat template may be broken. If it is not meant to know such "
            "things, pass --nollm_serving_check_answers."
        )
    return {
        "model": request.model,
        "labels": _labels(request, card),
        "asked": asked,
        "correct": correct,
        "problems": problems,
    }


def _quoted(answer: str) -> str:
    """As JSON, since nonsense may hold characters that steer a terminal."""
    return json.dumps(connection.message_in(json.dumps(answer))[:_MOST_QUOTED])


def _model_card(request: Request) -> dict[str, Any]:
    """Some servers answer to any name, which would then label another model's figures."""
    cards, server = _served(request), shown(request.url)
    if request.model is None and len(cards) == 1:
        return next(iter(cards.values()))
    if request.model and request.model in cards:
        return cards[request.model]
    if not cards:
        if request.model:
            return {"id": request.model}
        raise DataError(
            f"{server}/v1/models lists no model. Check --llm_serving_url, or name the model with "
            "--llm_serving_model."
        )
    names = ", ".join(list(cards)[:_MOST_LISTED])
    if len(cards) > _MOST_LISTED:
        names += f" and {len(cards) - _MOST_LISTED} more"
    cause = f"does not serve {request.model}" if request.model else "serves several models"
    raise DataError(f"{server} {cause}. Set --llm_serving_model to one of these: {names}.")


def _served(request: Request) -> dict[str, dict[str, Any]]:
    try:
        reply = endpoint.get(request, "/v1/models")
    except endpoint.Refused as error:
        # A gateway's key may be good for completions alone. If it is not, the first one tells.
        if request.model or isinstance(error, endpoint.NotFound):
            return {}
        raise
    match reply:
        case {"data": list(cards)}:
            return {
                str(card["id"]): card for card in cards if isinstance(card, dict) and "id" in card
            }
    return {}


def _labels(request: Request, card: dict[str, Any]) -> dict[str, str]:
    engine = _ENGINES.get(str(card.get("owned_by")))
    if engine is None:
        return {}
    for path in engine.version_paths:
        with suppress(DataError):  # A proxy may pass on nothing but /v1.
            match endpoint.get(request, path):
                case {engine.version_field: str(version)} if version:
                    return {"engine": engine.name, "engine_version": version}
    return {"engine": engine.name}
