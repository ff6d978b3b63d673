import json
import pickle
import statistics

import pytest

from accelbench.benchmarks.serving import prompt_file
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.serving import endpoint, prompts
from accelbench.workloads.serving.request import Request
from accelbench.workloads.serving.words import WORDS
from tests.lab.llm_server import LlmServer


def request_to(server=None, **fields):
    return Request(step="point", url=server.url if server else "", model="test-model", **fields)


def made_up(**fields):
    with LlmServer() as server:
        return prompts.source(request_to(server, **fields))


def from_file(tmp_path, lines, **fields):
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, lines)))
    prompt_file.read(tmp_path / "own.jsonl").write(tmp_path / "pushed.jsonl")
    return prompts.source(request_to(prompts=str(tmp_path / "pushed.jsonl"), **fields))


def test_the_words_are_different_and_equally_likely():
    assert len(set(WORDS)) == len(WORDS) == 512


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.parametrize("length", [31, 35, 700, 8192])
def test_the_server_counts_the_length_that_was_asked_for(api, length):
    with LlmServer(template_tokens=30, context=length + 1) as server:
        request = request_to(server, api=api, input_tokens=length)
        prompt = prompts.source(request).prompt(7)
        assert endpoint.complete(request, prompt.content, 1).input_tokens == length
    assert prompt.input_tokens == length


def test_a_tokenizer_that_splits_words_gets_about_that_length(capsys):
    with LlmServer(tokenize=list, context=4600) as server:
        request = request_to(server, input_tokens=4000)
        prompt = prompts.source(request).prompt(0)
        counted = endpoint.complete(request, prompt.content, 1).input_tokens
    assert counted == pytest.approx(4000, rel=0.06)
    assert prompt.input_tokens is None
    assert "lengths are inexact" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("behaviour", "fields", "message"),
    [
        (
            {"template_tokens": 64},
            {"api": "chat"},
            "64 tokens is too short: with its chat template",
        ),
        ({"template_tokens": 40}, {"api": "chat", "shortest": 0.5}, "32 tokens .* 41 for one word"),
        ({"tokenize": lambda text: text.split()[:20]}, {}, "21 tokens in 63 words, so it shortens"),
        ({"usage": "never"}, {}, "does not count tokens"),
        ({"context": 32}, {}, "maximum context length is 32"),
    ],
)
def test_a_length_that_cannot_be_had_is_refused(behaviour, fields, message):
    with LlmServer(**behaviour) as server, pytest.raises(DataError, match=message):
        prompts.source(request_to(server, input_tokens=64, **fields))


def test_probes_have_the_fields_that_change_the_template_and_not_those_for_load():
    extra = {"chat_template_kwargs": {"a": 1}, "min_tokens": 9, "temperature": None}
    with LlmServer() as server:
        prompts.source(request_to(server, api="chat", extra_body=extra))
    assert {frozenset(each.body) for each in server.requests} == {
        frozenset({"model", "messages", "max_tokens", "stream", "chat_template_kwargs"})
    }


def test_no_two_prompts_share_more_than_a_word():
    source = made_up(input_tokens=8)
    starts = [tuple(source.prompt(index).content.split()[:2]) for index in range(-1000, 3000)]
    assert len(set(starts)) == len(starts)
    assert len({start[0] for start in starts[:512]}) == 512


def test_two_sources_have_the_same_lengths_and_other_words():
    fields = {"input_tokens": 100, "output_tokens": 50, "shortest": 0.8}
    one, other = (list(map(made_up(**fields).prompt, range(200))) for _ in range(2))
    assert [each[1:] for each in one] == [each[1:] for each in other]
    assert len({tuple(each.content.split()[:5]) for each in one + other}) == 400
    assert {each.input_tokens for each in one} == set(range(80, 101))
    assert {each.output_tokens for each in one} == set(range(40, 51))
    assert statistics.mean(each.input_tokens for each in one[:10]) == pytest.approx(90, abs=1)


def test_an_answer_is_never_too_short_for_a_tpot():
    source = made_up(output_tokens=2, shortest=0.1)
    assert {source.prompt(index).output_tokens for index in range(20)} == {2}


def test_a_source_is_small_and_the_same_in_another_process(tmp_path):
    for source in made_up(), from_file(tmp_path, [{"prompt": "word " * 10_000}] * 10):
        pickled = pickle.dumps(source)
        assert len(pickled) < 1000
        assert pickle.loads(pickled).prompt(3) == source.prompt(3)


def test_with_our_cache_off_a_file_is_sent_as_it_is_again_and_again(tmp_path):
    chat = [{"role": "user", "content": "Zürich\u2028\r\n🙂"}]
    lines = [{"prompt": "one", "max_tokens": 5}, {"messages": chat}]
    source = from_file(tmp_path, lines, is_cache_off=True, output_tokens=9)
    assert [source.prompt(index)[:2] for index in range(-1, 3)] == [(chat, 9), ("one", 5)] * 2


@pytest.mark.parametrize("is_cache_off", [False, True])
def test_a_cache_that_keeps_quiet_finds_nothing_in_a_repeated_file(tmp_path, is_cache_off):
    text = "the same long text " * 20
    with LlmServer(prefix_cache=True, cache_block=6) as server:
        for _ in range(2):
            source = from_file(tmp_path, [{"prompt": text}], is_cache_off=is_cache_off)
            for index in range(-1, 3):
                endpoint.complete(request_to(server), source.prompt(index).content, 1)
    assert all(each.prompt.endswith(text) for each in server.requests)
    # A cache that is wrongly thought to be off shows what the tag prevents.
    assert any(each.cached_tokens for each in server.requests) == is_cache_off


def test_the_tag_stands_before_a_shared_system_message(tmp_path):
    source = from_file(tmp_path, [{"system": "Be brief.", "prompt": "Why?"}])
    (system, user), (next_system, _) = source.prompt(0).content, source.prompt(1).content
    assert system["content"].endswith("\nBe brief.")
    assert user == {"role": "user", "content": "Why?"}
    assert system["content"].split()[0] != next_system["content"].split()[0]
