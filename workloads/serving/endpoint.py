"""Single requests whose time does not matter, with errors that say what to change."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ..data.reporting import DataError, shown
from . import connection
from .request import KEY_VARIABLE, Request

_PATHS = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
_TEXT_FIELDS = ("reasoning_content", "reasoning", "content")
_FOR_LOAD_ONLY = ("ignore_eos", "min_tokens", "max_completion_tokens", "stream_options")
_PAGE_SECONDS, _COMPLETION_SECONDS = 30, 120


class Refused(DataError):
    """The server is there, and will not give this."""


class NotFound(Refused):
    pass


class Completion(NamedTuple):
    text: str
    """With the model's reasoning."""
    input_tokens: int
    is_cut_short: bool


def get(request: Request, path: str) -> Any:
    return _exchange(request, path, None, _PAGE_SECONDS)


def complete(request: Request, text: str, most_tokens: int) -> Completion:
    """The model's likeliest answer."""
    path = _PATHS[request.api]
    # An engine that we have just started may still have to compile.
    seconds = request.stall_seconds if request.is_cache_off else _COMPLETION_SECONDS + most_tokens
    try:
        reply = _exchange(request, path, _body(request, text, most_tokens), seconds)
    except NotFound as error:
        other = "completions" if request.api == "chat" else "chat"
        raise DataError(f"{error} If it has no such API, try --llm_serving_api={other}.") from None
    match reply:
        case {"choices": [dict(choice), *_], "usage": {"prompt_tokens": int(count)}} if count > 0:
            message = choice.get("message") or {"content": choice.get("text")}
            said = " ".join(str(message[name]) for name in _TEXT_FIELDS if message.get(name))
            return Completion(said, count, choice.get("finish_reason") == "length")
        case {"choices": [dict(), *_]}:
            raise DataError(
                f"{shown(request.url)} does not count tokens in `usage`. Chunks are not tokens, "
                "so it cannot be measured."
            )
    said = connection.message_in(json.dumps(reply))
    raise DataError(f"{shown(request.url + path)} gave no completion, but: {said}.")


def _body(request: Request, text: str, most_tokens: int) -> dict[str, Any]:
    """With the user's fields, which may change the chat template. A null takes one away."""
    extra = {name: each for name, each in request.extra_body.items() if name not in _FOR_LOAD_ONLY}
    body = extra | {"model": request.model, "max_tokens": most_tokens, "stream": False}
    if extra.get("temperature", 0) is not None:
        body["temperature"] = 0
    if request.api == "chat":
        body["messages"] = [{"role": "user", "content": text}]
    else:
        body["prompt"] = text
    return {name: each for name, each in body.items() if each is not None}


def _exchange(request: Request, path: str, body: dict[str, Any] | None, seconds: float) -> Any:
    url, seconds = request.url + path, min(seconds, request.stall_seconds)
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    method, sent = ("POST", json.dumps(body).encode()) if body else ("GET", None)
    try:
        with closing(kind(parts.netloc, timeout=seconds)) as server:
            server.request(method, quote(parts.path, safe="/%:@"), sent, connection.headers())
            response = server.getresponse()
            content = response.read()
    except TimeoutError:
        message = f"{shown(url)} did not answer in time, which is {seconds:g} s."
        raise DataError(f"{message} Check the address, and see the server's log.") from None
    except (HTTPException, OSError) as error:
        raise DataError(
            f"No answer from {shown(url)}: {connection.message_in(str(error))}. Check that the "
            "server runs, and that the machine which sends the load can reach it at that address."
        ) from None
    if (status := response.status) != 200:
        reason = connection.refused(status, response.getheader("Location"), content)
        raise _refusal(shown(url), status, reason)
    try:
        return json.loads(content)
    except ValueError:
        raise Refused(f"{shown(url)} did not answer in JSON. Check --llm_serving_url.") from None


def _refusal(url: str, status: int, reason: str) -> DataError:
    if status in (401, 403):  # Its reason may show part of the key.
        cause = "refused the key" if os.environ.get(KEY_VARIABLE) else "wants a key"
        return Refused(f"{url} {cause}. Give the server's key as --llm_serving_api_key.")
    message = f"{url} answered with {reason}."
    if status in (404, 405, 501):
        return NotFound(message)
    if status == 503:
        return DataError(f"{message} If it is still loading the model, try again when it is ready.")
    if status < 400:
        return DataError(f"{message} Give the final address as --llm_serving_url.")
    return DataError(message)
