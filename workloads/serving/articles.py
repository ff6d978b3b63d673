"""MLPerf's preprocessed CNN/DailyMail articles, as prompts."""

import codecs
from array import array
from pathlib import Path

import msgspec

from ..data.reporting import DataError
from .request import Prompt

_SUMMARY_TOKENS = 128


class _Instruction(msgspec.Struct):
    llama: str


class _Article(msgspec.Struct):
    instruction: _Instruction
    input: str
    tok_input: list[int]
    output: str


class Articles:
    """The token ids are Llama 3's, so any other model gets the text that they were made from."""

    def __init__(self, path: str, most: int | None, *, as_tokens: bool) -> None:
        try:
            content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
            articles = msgspec.json.decode(content, type=list[_Article])[:most]
        except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
            raise DataError(f"Cannot use {path} as MLPerf's cnn_eval.json: {error}.") from None
        if not articles:
            raise DataError(f"{path} has no articles.")
        self.references = [each.output for each in articles]
        self._prompts = [
            array("i", each.tok_input)  # Every process has a copy, and lists take ten times more.
            if as_tokens
            else each.instruction.llama.replace("{input}", each.input)
            for each in articles
        ]

    def __len__(self) -> int:
        return len(self._prompts)

    def prompt(self, index: int) -> Prompt:
        found = self._prompts[index % len(self)]
        if isinstance(found, str):
            return Prompt(found, _SUMMARY_TOKENS, may_stop_early=True)
        return Prompt(found.tolist(), _SUMMARY_TOKENS, len(found), may_stop_early=True)
