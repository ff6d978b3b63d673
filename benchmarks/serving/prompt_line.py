"""One line of a file of prompts, as we or another load generator would spell it."""

import json
from typing import Any, NamedTuple

_TEXT_KEYS = ("prompt", "text", "text_input", "instruction", "question", "input", "content")
_SYSTEM_KEYS = ("system", "system_prompt")
_LENGTH_KEYS = (
    *("output_tokens", "max_tokens", "max_completion_tokens", "max_new_tokens"),
    *("output_length", "output_tokens_count", "completion_tokens_count"),
)
_WRAPPER_KEYS = ("body", "payload")
"""Where OpenAI's batch files and AIPerf's traces keep a whole request."""
_UNSENT_KEYS = (
    *("context", "prefix", "texts", "turns", "conversations", "tools"),
    *("image", "images", "audio", "audios", "video", "videos"),
)
"""These are part of a prompt, so passing over them would measure a shorter one."""

_MOST_OUTPUT_TOKENS = 1_000_000
_TOKENS_PER_MESSAGE = 8
_EXAMPLE = '{"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'


class BadLine(Exception):
    pass


class Line(NamedTuple):
    content: str | list[dict[str, Any]]
    output_tokens: int | None

    def as_json(self) -> str:
        fields = {"prompt" if isinstance(self.content, str) else "messages": self.content}
        length = {"output_tokens": self.output_tokens} if self.output_tokens else {}
        return json.dumps(fields | length, ensure_ascii=False, sort_keys=True)

    @property
    def most_input_tokens(self) -> int:
        """No token is shorter than a byte. English has about a quarter as many."""
        if isinstance(self.content, str):
            return len(self.content.encode())
        parts = (str(part) for message in self.content for part in message.values())
        return sum(len(part.encode()) for part in parts) + _TOKENS_PER_MESSAGE * len(self.content)


def parse(text: str) -> Line:
    fields = _object(text)
    for key in _WRAPPER_KEYS:
        if isinstance(fields.get(key), dict):
            fields = fields | fields[key]
    # A table's empty cells are exported as null or "".
    fields = {key: value for key, value in fields.items() if value not in (None, "", [])}
    if unsent := [key for key in _UNSENT_KEYS if key in fields]:
        raise BadLine(f'"{unsent[0]}" cannot be sent. Put all of the text into {_EXAMPLE}.')
    return Line(_content(fields), _output_tokens(fields))


def _object(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("["):
        raise BadLine("this is a JSON array. Write one object on each line, as `jq -c '.[]'` does.")
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise BadLine(
            f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}). "
            f"Each line must hold one whole object, such as {_EXAMPLE}."
        ) from None
    except (ValueError, RecursionError):
        raise BadLine("this JSON is nested too deeply, or has too long a number.") from None
    if not isinstance(fields, dict):
        raise BadLine(f"expected an object, such as {_EXAMPLE}.")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise BadLine(f"{_shown(key)} is there twice. Keep one.")
        fields[key] = value
    return fields


def _only(fields: dict[str, Any], keys: tuple[str, ...], what: str) -> str | None:
    present = [key for key in keys if key in fields]
    for key in present[1:]:
        if fields[key] != fields[present[0]]:
            raise BadLine(f'both "{present[0]}" and "{key}" could be {what}. Keep one.')
    return present[0] if present else None


def _content(fields: dict[str, Any]) -> str | list[dict[str, Any]]:
    key = _only(fields, (*_TEXT_KEYS, "messages"), "the prompt")
    if key is None:
        found = f" It has only {_shown(list(fields))}." if fields else ""
        raise BadLine(f"the prompt is missing or empty.{found} Write {_EXAMPLE}.")
    system_key = _only(fields, _SYSTEM_KEYS, "the system's message")
    if key == "messages":
        messages = _messages(fields[key])
    elif system_key:
        messages = [{"role": "user", "content": _text(fields, key)}]
    else:
        return _text(fields, key)
    system = [{"role": "system", "content": _text(fields, system_key)}] if system_key else []
    return system + messages


def _text(fields: dict[str, Any], key: str) -> str:
    text = fields[key]
    if not isinstance(text, str) or not text.strip():
        raise BadLine(f'"{key}" must be some text, not {_shown(text)}.')
    return text


def _messages(messages: object) -> list[dict[str, Any]]:
    if not isinstance(messages, list):
        raise BadLine(f'"messages" must be a list, not {_shown(messages)}.')
    plain = [_message(number, each) for number, each in enumerate(messages, 1)]
    if not any(each["content"].strip() for each in plain):
        raise BadLine("all of its messages are empty.")
    return plain


def _message(number: int, message: object) -> dict[str, Any]:
    match message:
        case dict({"role": str(role), "content": str()}) if role:
            return message
        case dict({"role": str(role), "content": list(parts)}) if role:
            texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
            if not all(isinstance(text, str) for text in texts):
                raise BadLine(f"message {number} has a part that is not text. Only text is sent.")
            return message | {"content": "\n".join(map(str, texts))}
        case dict({"role": "assistant", "tool_calls": list()}):
            return message | {"content": ""}
    raise BadLine(f'message {number} needs a "role" and a "content", not {_shown(message)}.')


def _output_tokens(fields: dict[str, Any]) -> int | None:
    key = _only(fields, _LENGTH_KEYS, "the answer's length")
    if key is None:
        return None
    count = fields[key]
    if isinstance(count, float) and count.is_integer():
        count = int(count)  # As pandas writes a column that has gaps.
    if type(count) is not int or not 2 <= count <= _MOST_OUTPUT_TOKENS:
        raise BadLine(
            f'"{key}" must be a whole number from 2 to {_MOST_OUTPUT_TOKENS:,}, '
            f"not {_shown(fields[key])}."
        )
    return count


def _shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
