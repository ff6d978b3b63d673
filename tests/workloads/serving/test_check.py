import socket

import pytest

from accelbench.benchmarks.serving.engines import ENGINES
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.serving import check, endpoint
from accelbench.workloads.serving.questions import QUESTIONS
from accelbench.workloads.serving.request import KEY_VARIABLE, Request
from tests.lab.llm_server import LlmServer

both_apis = pytest.mark.parametrize("api", ["completions", "chat"])


def run(server, **fields):
    return check.run(Request(step="check", url=server.url, **fields), None)


def knows(count):
    def answer(prompt):
        return " ".join(each.answer.upper() for each in QUESTIONS[:count] if prompt in each) or "No"

    return answer


@both_apis
def test_a_sound_server_passes_in_the_least_context(api):
    with LlmServer(context=256, template_tokens=80) as server:
        assert run(server, api=api) == {
            "model": "test-model",
            "labels": {"engine": "vllm", "engine_version": "0.0.1"},
            "asked": 10,
            "correct": 10,
            "problems": [],
        }
    assert [each.api for each in server.requests] == [api] * 10


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_model_may_reason_first(field):
    fields = {"reasoning_field": field, "reasoning_tokens": 150}
    with LlmServer(context=256, template_tokens=80, **fields) as server:
        assert run(server, api="chat")["correct"] == 10


@both_apis
def test_nonsense_fails_and_is_quoted(api):
    with LlmServer(nonsense=True, natural_tokens=1000) as server:
        result = run(server, api=api)
    (problem,) = result["problems"]
    assert result["correct"] == 0
    assert "capital of France" in problem
    assert 'it said "zx' in problem
    assert len(problem) < 450
    assert len(server.requests) == 10 + 4  # One round of second tries.


@both_apis
def test_repeating_every_question_earns_nothing(api):
    everything = " ".join(f"{each.in_chat} {each.to_complete}" for each in QUESTIONS)
    assert not [each for each in QUESTIONS if each.answer.lower() in everything.lower()]
    with LlmServer(answer=lambda prompt: prompt) as server:
        assert run(server, api=api)["correct"] == 0


@pytest.mark.parametrize(("count", "problems"), [(7, 0), (6, 1)])
def test_the_pass_mark(count, problems):
    with LlmServer(answer=knows(count)) as server:
        result = run(server)
    assert (result["correct"], len(result["problems"])) == (count, problems)


def test_a_wrong_answer_cannot_steer_the_terminal():
    with LlmServer(answer=lambda prompt: "\x1b[2J\x00") as server:
        assert run(server)["problems"][0].isprintable()


def test_without_questions_the_api_is_still_tried():
    with LlmServer(nonsense=True, apis=("chat",)) as server:
        result = run(server, api="chat", checks_answers=False)
        assert (result["asked"], result["problems"], len(server.requests)) == (0, [], 1)
        with pytest.raises(DataError, match="--llm_serving_api=chat"):
            run(server, checks_answers=False)


@pytest.mark.parametrize(
    ("owned_by", "pages", "labels"),
    [
        ("sglang", {"/server_info": {"version": "0.5"}}, ["sglang", "0.5"]),
        ("sglang", {"/get_server_info": {"version": "0.4"}}, ["sglang", "0.4"]),
        ("tensorrt_llm", {"/version": {"version": "1.3"}}, ["tensorrt-llm", "1.3"]),
        ("llamacpp", {"/props": {"build_info": "b9-abc"}}, ["llama.cpp", "b9-abc"]),
        ("vllm", {}, ["vllm"]),
        ("vllm", {"/version": ["odd"]}, ["vllm"]),
        ("a gateway", {"/version": {"version": "7"}}, []),
    ],
)
def test_labels_name_only_what_the_server_says_of_itself(owned_by, pages, labels):
    with LlmServer(owned_by=owned_by, pages=pages) as server:
        found = run(server, checks_answers=False)["labels"]
    assert found == dict(zip(["engine", "engine_version"], labels, strict=False))
    assert set(labels[:1]) <= set(ENGINES)


def test_a_model_is_chosen_among_several():
    with LlmServer(models=("a", "b")) as server:
        assert run(server, model="b")["model"] == "b"
    assert {each.body["model"] for each in server.requests} == {"b"}


def test_a_server_that_lists_no_models_is_taken_at_the_users_word():
    with LlmServer(pages={"/v1/models": {"data": []}}) as server:
        assert run(server, model="test-model")["correct"] == 10
        with pytest.raises(DataError, match=r"lists no model.*--llm_serving_model"):
            run(server)


@pytest.mark.parametrize(
    ("behaviour", "fields", "message"),
    [
        ({}, {"model": "other"}, "does not serve other. .* one of these: test-model.$"),
        ({"models": ("a", "b")}, {}, "several models. Set --llm_serving_model .*: a, b.$"),
        ({"models": tuple("abcdefghijkl")}, {}, "i, j and 2 more.$"),
        ({"apis": ("completions",)}, {"api": "chat"}, "404.*--llm_serving_api=completions"),
        ({"key": "sesame"}, {}, "wants a key.*--llm_serving_api_key"),
        ({"ready_after": 600}, {}, "503: Loading model.*when it is ready"),
        ({"fault": "http_500"}, {}, "HTTP 500: The engine is dead"),
        ({"fault": "cut"}, {}, "No answer from"),
        ({"fault": "stall"}, {"stall_seconds": 0.05}, "did not answer in time"),
        ({"usage": "never"}, {}, "does not count tokens"),
        ({}, {"extra_body": {"top_q": 1}}, "HTTP 400: .*top_q"),
    ],
)
def test_an_error_names_the_cause(behaviour, fields, message):
    with LlmServer(**behaviour) as server, pytest.raises(DataError, match=message):
        run(server, **fields)


def test_a_key_is_sent_and_never_shown(monkeypatch):
    with LlmServer(key="sesame") as server:
        monkeypatch.setenv(KEY_VARIABLE, "sesame")
        assert run(server)["correct"] == 10
        server.behaviour.answer = lambda prompt: "sesame"
        assert "sesame" not in run(server)["problems"][0]
        monkeypatch.setenv(KEY_VARIABLE, "barley")
        with pytest.raises(DataError, match="refused the key") as caught:
            run(server)
    assert "barley" not in str(caught.value)


def test_a_server_that_is_not_ours_is_asked_one_question_at_a_time():
    with LlmServer(ttft=0.01) as server:
        run(server)
    assert server.most_streams == 1


def test_a_gateway_may_keep_its_list_of_models_to_itself():
    class Gateway(LlmServer):
        def __init__(self):
            super().__init__()
            page = {"do_GET": lambda handler: handler.send_error(403)}
            self.RequestHandlerClass = type("Handler", (self.RequestHandlerClass,), page)

    with Gateway() as server:
        assert run(server, model="test-model")["correct"] == 10


def test_a_silent_server_that_is_not_ours_is_soon_given_up(monkeypatch):
    monkeypatch.setattr(endpoint, "_COMPLETION_SECONDS", -0.9)
    with LlmServer(fault="stall") as server, pytest.raises(DataError, match=r"which is 0\.1 s"):
        run(server, checks_answers=False)


def test_a_server_that_is_not_there():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(DataError, match=f"No answer from {url}.*Check that the server runs"):
            check.run(Request(step="check", url=url), None)
