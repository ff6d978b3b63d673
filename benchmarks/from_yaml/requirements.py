"""The `requirements` of a YAML benchmark: its pinned Python packages, for each kind of device."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from accelbench import errors
from accelbench.config import text_files
from accelbench.config.options import Option
from accelbench.config.tree import Node
from accelbench.files import user_path
from accelbench.runtimes import Pins

_KINDS = ("cpu", "gpu", "tpu")
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,. -]*\])? *== *[\w.+!-]+( *;.*|( +--hash=\S+)*)")
_COMMENT = re.compile(r"(^|\s)#.*")


class Requirements(NamedTuple):
    files: Mapping[str, tuple[Path, Node]]
    """By the kind of device."""
    python: str | None
    node: Node

    @classmethod
    def read(cls, node: Node, folder: Path, python: str | None) -> Self:
        if isinstance(node.value, list):
            raise node.invalid("expected the name of a file, as `uv pip compile` writes one.")
        if isinstance(node.value, Mapping):
            node.allow_keys(_KINDS)
        nodes = node.entries() if isinstance(node.value, Mapping) else ((k, node) for k in _KINDS)
        name = Option(name="", is_optional=False)
        return cls({k: (folder / user_path(name.read(n)), n) for k, n in nodes}, python, node)

    def check(self) -> None:
        for kind in self.files:
            self.pins(kind)

    def pins(self, kind: str) -> Pins:
        if kind not in self.files:
            raise self.node.invalid(f"there are none for a {kind.upper()}.")
        path, node = self.files[kind]
        if not path.is_file():
            raise node.invalid(f"there is no file {path}.")
        return Pins(tuple(parse(text_files.read(path), str(path))), self.python)


def parse(text: str, source: str) -> list[str]:
    """One line for each package. A range is refused, as what it installs would drift."""
    pins, begun = [], ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        line = " ".join(f"{begun} {_COMMENT.sub('', line)}".split())
        begun = line[:-1] if line.endswith("\\") else ""
        if begun or not line:
            continue
        if not _PIN.fullmatch(line):
            raise errors.Config.InvalidValue(
                f"{source}:{number}: expected NAME==VERSION, got {line!r:.80}. List every package "
                "with its version, as `uv pip compile` or `pip freeze` does."
            )
        pins.append(line)
    if not pins:
        raise errors.Config.InvalidValue(f"{source} lists no package.")
    return pins
