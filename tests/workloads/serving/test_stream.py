import asyncio
import json
import socket
import time

import pytest

from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.serving import stream
from accelbench.workloads.serving.request import KEY_VARIABLE, Prompt
from tests.lab.llm_server import LlmServer
from tests.workloads.serving.client import event, request_for, scripted

PROMPT = Prompt("France", 2)
MESSAGES = [{"role": "user", "content": "France"}]
WHOLE = event(choices=[{"text": "a"}], usage={"prompt_tokens": 1, "completion_tokens": 1})
WHOLE += b"data: [DONE]\n\n"


def ask(url, *prompts, **fields):
    """One after the other, on one connection if it lasts. Gives the last answer."""
    request = request_for(url, **fields)

    async def ask_all():
        async with stream.Client(request, keeps_text=True) as client:
            for prompt in prompts or [PROMPT]:
                answer = await client.send(stream.encode(request, prompt), time.monotonic())
        return answer

    return asyncio.run(ask_all())


def reply(handler, body, status=200, **headers):
    handler.send_response(status)
    for name, value in {"Content-Length": len(body), **headers}.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()
    handler.wfile.write(body)


def body_of(prompt, **fields):
    return json.loads(bytes(stream.encode(request_for(**fields), prompt).json))


def test_the_body_has_only_fields_that_every_engine_takes():
    common = {"model": "test-model", "prompt": "France", "max_tokens": 2, "temperature": 0}
    common |= {"stream": True, "stream_options": {"include_usage": True}}
    assert body_of(PROMPT._replace(may_stop_early=True)) == common
    assert body_of(PROMPT) == {**common, "ignore_eos": True, "skip_special_tokens": False}


def test_the_user_may_add_change_and_remove_fields():
    body = body_of(PROMPT, extra_body={"top_k": 1, "temperature": 1, "ignore_eos": None})
    assert (body["top_k"], body["temperature"], "ignore_eos" in body) == (1, 1, False)


@pytest.mark.parametrize(
    ("api", "content", "used", "input_tokens"),
    [
        ("completions", "France", "completions", 2),
        ("chat", "France", "chat", 9),
        ("completions", MESSAGES, "chat", 9),
        ("chat", [5, 6, 7], "completions", 3),
    ],
)
def test_each_kind_of_prompt_goes_where_it_can(api, content, used, input_tokens):
    with LlmServer(answer=lambda _: "It is") as server:
        answer = ask(server.url, Prompt(content, 2), api=api)
    assert server.requests[0].api == used
    assert (answer.text, answer.input_tokens, answer.output_tokens) == (" It is", input_tokens, 2)


def test_the_key_is_sent_and_no_proxy_is_used(monkeypatch):
    with LlmServer(key="s3cret") as server, LlmServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert ask(server.url).detail == "HTTP 401: Unauthorized"
        monkeypatch.setenv(KEY_VARIABLE, "s3cret\n")
        assert ask(server.url).failure is None


def test_a_key_that_the_server_quotes_is_hidden(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "s3cret")
    with scripted(lambda it: reply(it, it.headers["Authorization"].encode(), 403)) as url:
        assert ask(url).detail == "HTTP 403: Bearer ***"


def test_a_key_with_a_line_break_is_refused(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "s3\ncret")
    with LlmServer() as server, pytest.raises(DataError, match="holds a line break"):
        ask(server.url)


def test_a_redirect_is_not_followed():
    with LlmServer() as other:
        target = f"{other.url}/v1/completions"
        with scripted(lambda it: reply(it, b"", 307, Location=f"{target}?sig=1")) as url:
            answer = ask(url)
    assert answer.detail == f"HTTP 307, a redirect to {target}, which is not followed"
    assert other.requests == []


def test_a_server_that_does_not_listen_is_unreachable():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert ask(f"http://127.0.0.1:{unused.getsockname()[1]}").failure == "unreachable"


def test_a_server_that_does_not_stream_is_named():
    with scripted(lambda it: reply(it, b"{}", Content_Type="application/json")) as url:
        assert ask(url).detail == "it sent application/json, not a stream of events"


def test_a_request_is_sent_again_only_if_an_idle_connection_was_closed():
    ports = []

    def once_for_each_connection(handler):
        handler.close_connection = handler.client_address[1] in ports
        ports.append(handler.client_address[1])
        if not handler.close_connection:
            reply(handler, WHOLE)

    with scripted(once_for_each_connection) as url:
        answer = ask(url, PROMPT, PROMPT)
    assert (answer.failure, answer.was_sent_again, len(ports)) == (None, True, 3)
    with scripted(lambda it: setattr(it, "close_connection", True)) as url:
        answer = ask(url)
    assert (answer.failure, answer.was_sent_again) == ("cut", False)


def test_an_answer_is_over_at_done_though_the_response_stays_open():
    with scripted(lambda it: reply(it, WHOLE, **{"Content-Length": 9999})) as url:
        answer = ask(url, PROMPT, PROMPT, stall_seconds=30)
    assert (answer.failure, answer.text) == (None, "a")


def test_comments_do_not_keep_a_silent_stream_alive():
    def ping(handler):
        reply(handler, b"", **{"Content-Length": 9999})
        while True:
            handler.wfile.write(b": ping\n\n")
            time.sleep(0.02)

    with scripted(ping) as url:
        answer = ask(url, stall_seconds=0.1)
    assert (answer.failure, answer.detail) == ("stalled", "nothing came for 0.1 s")


@pytest.mark.slow
def test_a_slow_stream_is_not_a_stalled_one():
    with LlmServer(tpot=0.1) as server:
        assert ask(server.url, Prompt("a", 16), stall_seconds=1).failure is None
