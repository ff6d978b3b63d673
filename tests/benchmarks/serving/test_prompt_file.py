import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.serving import prompt_file, prompt_line

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
CLEAN = '{"prompt": "Grüß\u2028dich\x85", "output_tokens": 30}\n{"prompt": "two"}\n'


def read(folder, content):
    path = folder / "own.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return prompt_file.read(path)


def written(folder, content):
    read(folder, content).write(folder / "pushed.jsonl")
    return [json.loads(line) for line in (folder / "pushed.jsonl").read_bytes().splitlines()]


def test_what_is_known_of_a_file(tmp_path):
    found = read(tmp_path, CLEAN)
    assert (found.count, found.most_input_tokens, found.most_output_tokens) == (2, 15, 30)
    assert not found.needs_chat
    assert not found.has_all_output_tokens
    assert found.digest != read(tmp_path, CLEAN.replace("30", "31")).digest
    chat = read(tmp_path, json.dumps({"messages": CHAT, "max_tokens": 2}))
    turned = [dict(reversed(each.items())) for each in CHAT]
    assert chat == read(tmp_path, json.dumps({"max_tokens": 2, "messages": turned}))
    assert chat.needs_chat
    assert chat.has_all_output_tokens
    assert chat.most_input_tokens > len("Be brief.Why?")


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{CLEAN}",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n \t\n"),
        CLEAN.rstrip("\n"),
        CLEAN.replace('"two"', '"two", "output_tokens": null, "id": 7').replace("30", "30.0"),
        CLEAN.replace("prompt", "text").replace("output_tokens", "output_length"),
    ],
)
def test_a_file_as_users_save_it_is_the_same_file(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ({"text_input": "a", "output_length": 5, "timestamp": 0}, {"prompt": "a"}),
        ({"question": "a", "output_tokens_count": 5, "prompt_tokens_count": 1}, {"prompt": "a"}),
        ({"instruction": "a", "input": "", "max_new_tokens": 5}, {"prompt": "a"}),
        ({"prompt": "a", "text": "a", "max_tokens": 5, "output_tokens": 5}, {"prompt": "a"}),
        ({"custom_id": "1", "body": {"messages": CHAT, "max_tokens": 5}}, {"messages": CHAT}),
        ({"system_prompt": "Be brief.", "prompt": "Why?", "max_tokens": 5}, {"messages": CHAT}),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]}
            | {"system": "Be brief.", "max_completion_tokens": 5},
            {"messages": CHAT},
        ),
    ],
)
def test_other_tools_spellings(tmp_path, line, meaning):
    assert written(tmp_path, json.dumps(line)) == [{**meaning, "output_tokens": 5}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('[{"prompt": "a"}]', "JSON array.*jq -c"),
        ("{", "not JSON.*one whole object"),
        ("Why is the sky blue?", "not JSON .*column 1"),
        ('{"prompt": "a"},', "Extra data at column 16"),
        ('"a"', "expected an object"),
        ('{"Prompt": "a"}', r'missing or empty. It has only \["Prompt"\]'),
        ('{"prompt": ""}', "missing or empty"),
        ('{"prompt": " "}', "must be some text"),
        ('{"prompt": [1, 2]}', r"must be some text, not \[1, 2\]"),
        ('{"prompt": "a", "prompt": "b"}', '"prompt" is there twice'),
        ('{"instruction": "a", "input": "b"}', 'both "instruction" and "input"'),
        ('{"prompt": "a", "max_tokens": 5, "output_tokens": 6}', "both .* the answer's length"),
        ('{"prompt": "a", "max_tokens": 1}', "from 2 to 1,000,000, not 1"),
        ('{"prompt": "a", "max_tokens": 2.5}', "whole number"),
        ('{"prompt": "a", "max_tokens": "5"}', 'whole number .* not "5"'),
        ('{"prompt": "a", "max_tokens": NaN}', "not NaN"),
        ('{"text": "a", "image": "cat.png"}', '"image" cannot be sent'),
        ('{"conversations": [{"from": "human", "value": "a"}]}', '"conversations" cannot be sent'),
        ('{"messages": "a"}', "must be a list"),
        ('{"messages": [{"role": "user"}]}', 'message 1 needs a "role" and a "content"'),
        ('{"messages": [{"role": "user", "content": ""}]}', "messages are empty"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "not text"),
        ('{"prompt": "\\ud83d"}', "half of a character"),
        pytest.param('{"a": ' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(errors.BadInput, match=f"own.jsonl, line 4: .*{cause}"):
        read(tmp_path, f"{CLEAN}\n{line}\n")


def test_a_file_that_cannot_be_used(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "blank").write_text("\n\n")
    (tmp_path / "wide").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "long").write_text(CLEAN * 2 + "not read")
    with (tmp_path / "huge").open("w") as file:
        file.truncate(prompt_file.MOST_BYTES + 1)
    monkeypatch.setattr(prompt_file, "MOST_PROMPTS", 3)
    causes = {"absent": "No such file", "": "Is a directory", "pipe": "not a plain file"}
    causes |= {"blank": "no prompts", "wide": "not UTF-8"}
    causes |= {"long": "more than 3 prompts", "huge": "more than 256 MiB"}
    for name, cause in causes.items():
        with pytest.raises(errors.BadInput, match=f"--llm_serving_prompts: .*{name}.*{cause}"):
            prompt_file.read(tmp_path / name)


def test_a_label_never_names_other_prompts_than_were_sent(tmp_path):
    found = read(tmp_path, CLEAN)
    found.path.write_text('{"prompt": "new"}')
    with pytest.raises(errors.BadInput, match="changed during the run"):
        found.write(tmp_path / "pushed.jsonl")


texts = st.text('a "\\\n\r\0\x1c\x85\u2028\ufeffü🙂', min_size=1).filter(str.strip)
chats = st.lists(st.fixed_dictionaries({"role": texts, "content": texts}), min_size=1, max_size=2)


@settings(max_examples=30)
@given(st.lists(texts | chats, min_size=1, max_size=3), st.booleans())
def test_any_text_arrives_as_it_was(tmp_path_factory, contents, is_escaped):
    lines = [{"prompt" if isinstance(each, str) else "messages": each} for each in contents]
    text = "\r\n".join(json.dumps(line, ensure_ascii=is_escaped) for line in lines)
    assert written(tmp_path_factory.getbasetemp(), text) == lines


keys = st.sampled_from(["prompt", "messages", "role", "content", "text", "body", "max_tokens"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.floats() | st.sampled_from(["", "a", CHAT]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=60)
@given(st.dictionaries(keys, values, max_size=3))
def test_any_object_is_refused_or_understood(fields):
    try:
        line = prompt_line.parse(json.dumps(fields))
    except prompt_line.BadLine:
        return
    assert line.most_input_tokens > 0
    assert prompt_line.parse(line.as_json()) == line
