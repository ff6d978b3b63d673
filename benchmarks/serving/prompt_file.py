"""The user's own prompts: checked before anything is rented, and rewritten in one spelling."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from accelbench import errors, files
from accelbench.benchmarks.serving import prompt_line

MOST_BYTES = 256 << 20
MOST_PROMPTS = 100_000
_FLAG = "--llm_serving_prompts"


@dataclass(frozen=True)
class PromptFile:
    path: Path
    count: int
    digest: str
    """Of the prompts and their lengths, however the file spells them."""
    needs_chat: bool
    most_input_tokens: int
    """An upper bound, which for English is about four times the truth."""
    most_output_tokens: int | None
    """Of the lines that give a length."""
    has_all_output_tokens: bool

    def write(self, target: Path) -> None:
        """Writes the file that the client reads."""
        with files.naming(target), target.open("wb") as file:
            file.writelines(encoded for _, encoded in _lines(self.path))
        with target.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest()[:12] != self.digest:
                raise _refusal(f"{self.path} changed during the run. Start the run again.")


def read(name: str | Path) -> PromptFile:
    path, digest = files.user_path(name), hashlib.sha256()
    input_tokens, output_tokens, needs_chat = [], [], False
    for line, encoded in _lines(path):
        digest.update(encoded)
        input_tokens.append(line.most_input_tokens)
        output_tokens.append(line.output_tokens)
        needs_chat |= not isinstance(line.content, str)
        if len(input_tokens) > MOST_PROMPTS:
            raise _too_large(path, f"{MOST_PROMPTS:,} prompts")
    if not input_tokens:
        raise _refusal(f'{path} has no prompts. Write one on each line: {{"prompt": "..."}}.')
    return PromptFile(
        path,
        count=len(input_tokens),
        digest=digest.hexdigest()[:12],
        needs_chat=needs_chat,
        most_input_tokens=max(input_tokens),
        most_output_tokens=max(filter(None, output_tokens), default=None),
        has_all_output_tokens=all(output_tokens),
    )


def _lines(path: Path) -> Iterator[tuple[prompt_line.Line, bytes]]:
    for number, text in enumerate(_text_lines(path), 1):
        if text.isspace():
            continue
        try:
            line = prompt_line.parse(text)
            encoded = f"{line.as_json()}\n".encode()
        except prompt_line.BadLine as error:
            raise _refusal(f"{path}, line {number}: {error}") from None
        except UnicodeEncodeError:
            cause = "it has half of a character, such as \\ud83d, which no server takes."
            raise _refusal(f"{path}, line {number}: {cause}") from None
        yield line, encoded


def _text_lines(path: Path) -> Iterator[str]:
    if files.is_stream(path):
        raise _refusal(f"{path} is not a plain file, and is read more than once. Save it to one.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            if path.stat().st_size > MOST_BYTES:
                raise _too_large(path, f"{MOST_BYTES >> 20} MiB")
            yield from file
    except OSError as error:
        raise _refusal(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise _refusal(f"{path} is not UTF-8 text. Save it as JSON lines in UTF-8.") from None


def _too_large(path: Path, limit: str) -> errors.Error:
    return _refusal(f"{path} has more than {limit}. Take a sample, as `shuf -n 10000` does.")


def _refusal(message: str) -> errors.Error:
    return errors.Config.InvalidValue(f"{_FLAG}: {message}")
