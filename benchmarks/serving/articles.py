"""MLPerf's preprocessed CNN/DailyMail articles: where they are, and whether they can be used."""

import codecs
import re
from functools import cache
from typing import Annotated, NamedTuple

import msgspec

from accelbench import errors, storage
from accelbench.benchmarks.inference import models
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.files import HEAD_BYTES
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source

FILE_NAME = "cnn_eval.json"
OFFICIAL_COUNT = 13_368
OFFICIAL_LONGEST = 2540
"""In Llama 3's tokens."""

_MOST_BYTES = 1 << 30
_VOCABULARY = 128_256
_START = re.compile(rb'\s*\[\s*\{.*"tok_input"', re.DOTALL)

_Token = Annotated[int, msgspec.Meta(ge=0, lt=_VOCABULARY)]


class _Instruction(msgspec.Struct):
    llama: str


class _Article(msgspec.Struct):
    instruction: _Instruction
    input: str
    tok_input: Annotated[list[_Token], msgspec.Meta(min_length=1)]
    output: str


class Extent(NamedTuple):
    articles: int
    longest: int


def at(config: RunSpec) -> tuple[Source, File] | None:
    """None without any, or if they lie on the run's machine. Only their start is looked at."""
    location = config.options.dataset
    if not location or staging.as_path_on_machine(config, location):
        return None
    file = models.find(source := storage.at(location), FILE_NAME)
    if file.size > _MOST_BYTES:
        raise _refusal(source, f"it is beyond the limit of {_MOST_BYTES >> 30} GiB")
    head = source.read(file, 0, min(file.size, HEAD_BYTES)) if file.size else b""
    if b"\0" in head:
        raise _refusal(source, "it is binary, or text that has to be saved as UTF-8")
    if not _START.match(head.removeprefix(codecs.BOM_UTF8)):
        raise _refusal(source, "it is not a JSON list of articles with their `tok_input`")
    return source, file


def extent(config: RunSpec) -> Extent | None:
    """Checks all of a file on the controller. None for any other: a dry run uses no network."""
    found = None if "://" in (config.options.dataset or "") else at(config)
    return _extent(found[1]) if found else None


def bring(vm: Vm, config: RunSpec) -> str:
    """Returns the file's path on the machine."""
    return models.bring(vm, config, config.options.dataset, FILE_NAME)[0]


@cache
def _extent(file: File) -> Extent:
    content = storage.at(file.address).read(file, 0, file.size).removeprefix(codecs.BOM_UTF8)
    try:
        articles = msgspec.json.decode(content, type=list[_Article])
    except UnicodeDecodeError:
        raise _refusal(file.address, "it has to be saved as UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise _refusal(file.address, str(error)) from None
    return Extent(len(articles), max(len(each.tok_input) for each in articles))


def _refusal(place: object, cause: str) -> errors.Error:
    return errors.Config.InvalidValue(
        f"--llm_serving_dataset: cannot use {place}: {cause}. It takes {FILE_NAME}, as MLPerf's "
        "reference for Llama 3.1 8B downloads it."
    )
