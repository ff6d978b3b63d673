import asyncio
import json
import socket
import time

import pytest
import uvloop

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
        client, answers = stream.Client(request, keeps_text=True), asyncio.Queue()
        for prompt in prompts or [PROMPT]:
            client.send(stream.encode(request, prompt), time.monotonic(), answers.put_nowait)
            answer = await answers.get()
        client.connections.close()
        return answer

    return uvloop.run(ask_all())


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
    with LlmServer(key="s3cret") as server, scripted(lambda it: reply(it, b"", 502)) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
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


def test_a_request_is_sent_again_only_if_an_idle_connection_was_closed(monkeypatch):
    ports = []

    def once_for_each_connection(handler):
        handler.close_connection = handler.client_address[1] in ports
        ports.append(handler.client_address[1])
        if not handler.close_connection:
            reply(handler, WHOLE)

    with scripted(once_for_each_connection) as url:
        answer = ask(url, PROMPT, PROMPT)
    assert (answer.failure, answer.was_sent_again, len(ports)) == (None, True, 3)
    with scripted(once_for_each_connection) as url, monkeypatch.context() as patch:
        patch.setattr(stream, "_CROSSING_SECONDS", 0)
        ports.clear()
        assert ask(url, PROMPT, PROMPT).failure == "cut"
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


@pytest.mark.slow
def test_a_wait_in_a_queue_that_moves_is_no_stall(punctual):
    with LlmServer(ttft=0.1, slots=1) as server:
        request = request_for(server.url, stall_seconds=0.6)

        async def failures():
            client, answers = stream.Client(request), asyncio.Queue()
            for _ in range(10):
                client.send(stream.encode(request, PROMPT), time.monotonic(), answers.put_nowait)
            found = {(await answers.get()).failure for _ in range(10)}
            client.connections.close()
            return found

        assert uvloop.run(failures()) == {None}


def test_a_response_is_read_however_it_is_split():
    head = b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    response, paths = head + b"%x\r\n%b\r\n0\r\n\r\n" % (len(WHOLE), WHOLE), []

    def trickle(handler):
        paths.append(handler.path)
        for start in range(0, len(response), 7):
            handler.wfile.write(response[start : start + 7])
            time.sleep(0.001)

    with scripted(trickle) as url:
        answer = ask(f"{url}/my models", PROMPT, PROMPT)
    assert (answer.failure, answer.text, answer.output_tokens) == (None, "a", 1)
    assert paths == ["/my%20models/v1/completions"] * 2


@pytest.mark.parametrize(
    ("response", "failure", "detail"),
    [
        (b"SSH-2.0\r\n", "cut", "what came is not HTTP"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", "refused", "HTTP 502: no reason given"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + WHOLE, None, ""),
        (b"HTTP/1.0 200 OK\r\n\r\n" + WHOLE[:20], "cut", "the server closed the connection"),
    ],
)
def test_a_response_may_end_with_its_connection(response, failure, detail):
    def close_after(handler):
        handler.wfile.write(response)
        handler.close_connection = True

    with scripted(close_after) as url:
        answer = ask(url)
    assert (answer.failure, answer.detail) == (failure, detail)
