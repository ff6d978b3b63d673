"""The command line, from `argv` to checked flags. The syntax is absl's."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelbench import errors
from accelbench.config import secrets, text_files
from accelbench.config.flag_schema import Flags, FlagSchema
from accelbench.config.options import Option
from accelbench.config.tree import Node
from accelbench.files import user_path

Typed = dict[str, list[str]]
"""What was typed for each flag, in order."""

_FLAG = re.compile(r"--?(?P<name>[A-Za-z_][^=]*)(?:=(?P<value>.*))?", re.DOTALL)
_MAX_FLAGFILES = 64


@dataclass
class Parsed:
    typed: Typed
    positionals: list[str]
    foreign: list[tuple[str, Node]]
    """Flags that no option matches."""


def expand_flagfiles(argv: Sequence[str]) -> list[str]:
    """As absl does, but also for files with a byte order mark or CRLF."""
    return list(_expanded(iter(argv), opened=[], within=()))


def _expanded(words: Iterator[str], opened: list[Path], within: tuple[Path, ...]) -> Iterator[str]:
    for word in words:
        match = _FLAG.fullmatch(word)
        secrets.learn(match["value"] if match else word)
        if not (match and match["name"] == "flagfile"):
            yield word
            continue
        name = match["value"] if match["value"] is not None else next(words, "")
        if not name:
            raise errors.Config.InvalidValue("--flagfile needs the name of a file.")
        path = Path(os.path.realpath(user_path(name)))
        opened.append(path)
        if path in within:
            raise errors.Config.InvalidValue(f"--flagfile: {name} includes itself.")
        if len(opened) > _MAX_FLAGFILES:
            raise errors.Config.InvalidValue(f"More than the limit of {_MAX_FLAGFILES} flag files.")
        lines = map(str.strip, text_files.read(user_path(name)).split("\n"))
        kept = (line for line in lines if line and not line.startswith(("#", "//")))
        yield from _expanded(
            (part for line in kept for part in _split(line)), opened, (*within, path)
        )


def _split(line: str) -> list[str]:
    """`--flag value` on one line is two words."""
    return line.split(maxsplit=1) if re.match(r"--?\w+\s", line) else [line]


def parse(argv: Sequence[str], schema: FlagSchema, extra: Mapping[str, Option]) -> Parsed:
    """`extra` holds the flags that ask for information, which no config file may set."""
    parsed, words = Parsed({}, [], []), list(argv)
    while words:
        word = words.pop(0)
        if not (match := _FLAG.fullmatch(word)):
            parsed.positionals.append(word)
            continue
        name, value = match["name"], match["value"]
        option = extra.get(name) or schema.find(name)
        if not option and name.startswith("no") and value is None:
            name, value = name[2:], "false"
            option = extra.get(name) or schema.find(name)
            if option and option.kind is not bool:
                raise errors.Config.InvalidValue(f"{word}: --{name} is not an on/off flag.")
        takes_next = value is None and words and not _FLAG.fullmatch(words[0])
        if option is None:
            if value is None:
                value = words.pop(0) if takes_next else "true"
            name = name if schema.is_from_pkb(name) else match["name"]
            parsed.foreign.append((name, Node(value, f"--{name}")))
            continue
        if value is None:
            if not (option.kind is bool or takes_next):
                raise errors.Config.MissingOption(f"--{name} needs a value.")
            value = "true" if option.kind is bool else words.pop(0)
        parsed.typed.setdefault(name, []).append(value)
    return parsed


def check(typed: Typed, schema: FlagSchema) -> Flags:
    """Passes over the flags that the schema does not have."""
    entries = []
    for name, texts in typed.items():
        if option := schema.find(name):
            value = texts if option.repeatable and len(texts) > 1 else texts[-1]
            entries.append((name, Node(value, f"--{name}")))
    return schema.read(entries)
