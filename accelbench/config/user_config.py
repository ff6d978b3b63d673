"""The user's YAML: the config file, the files that it imports, and `--config_override`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.config import text_files
from accelbench.config.spelling import closest
from accelbench.config.tree import Block, Node, Origin, merge
from accelbench.config.yaml_reader import MAX_DEPTH, YamlReader

MAX_FILES = 64
_CONSTANTS = text_files.SHIPPED_CONFIGS / "default_config_constants.yaml"
_IMPORT = re.compile(r"#import[ \t]+(\S.*?)\s*")


@dataclass(frozen=True)
class UserConfig:
    root: Node
    anchor_holders: frozenset[str]


@cache
def _default_anchors() -> YamlReader:
    reader = YamlReader()
    reader.read(text_files.read(_CONSTANTS), _CONSTANTS.name)
    return reader


def load(file: str | None, overrides: Sequence[str], search_paths: Sequence[str]) -> UserConfig:
    reader = YamlReader(_default_anchors())
    tree = Block()
    if file:
        path = _find(file, [".", *search_paths], "--benchmark_config_file")
        for source, text in _with_imports(path, search_paths, seen=set()):
            if not text.strip():  # What a failed export leaves, and never what was meant.
                raise errors.Config.ParseError(f"{source} is empty.")
            # As in PKB, a top-level key replaces the same key of an imported file.
            for key, node in Node(reader.read(text, source), "", Origin(source, 1)).entries():
                tree.put(key, node.value, node.origin)
    tree = merge(tree, *(_override(text, reader) for text in overrides))
    return UserConfig(Node(tree), frozenset(reader.anchor_holders))


def files_of(file: str, search_paths: Sequence[str]) -> list[Path]:
    """The config file, and all that it imports."""
    path = _find(file, [".", *search_paths], "--benchmark_config_file")
    return [Path(source) for source, _ in _with_imports(path, search_paths, seen=set())]


@cache
def benchmark_defaults(benchmark_config: str, name: str) -> Mapping[str, Any]:
    """The block of a module's BENCHMARK_CONFIG. It is shared: `merge` makes a copy to change."""
    source = f"BENCHMARK_CONFIG of {name}"
    root = Node(YamlReader(_default_anchors()).read(benchmark_config, source), "", Origin(source))
    if name not in root.mapping():
        raise root.missing(f"it has no top-level key '{name}'.")
    return root.child(name).mapping()


def _find(name: str, folders: Sequence[str | Path], wanted_by: str) -> Path:
    path = text_files.find(name, [*folders, text_files.SHIPPED_CONFIGS])
    if path is None:
        places = ", ".join(dict.fromkeys(map(str, folders)))
        shipped = text_files.SHIPPED_CONFIGS
        known = [str(each.relative_to(shipped)) for each in shipped.rglob("*.yaml")]
        hint = f" Did you mean '{match}'?" if (match := closest(name, known, 0.75)) else ""
        raise errors.Config.InvalidValue(
            f"{wanted_by}: cannot find {name}. Looked in {places} and among the shipped configs."
            + hint
        )
    return path


def _with_imports(
    path: Path, search_paths: Sequence[str], seen: set[Path]
) -> Iterator[tuple[str, str]]:
    """The name and text of each file, once, with imported files first."""
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(seen) > MAX_FILES:
        raise errors.Config.InvalidValue(f"{path}: more than the limit of {MAX_FILES} imports.")
    text = text_files.read(path)
    for number, line in enumerate(text.split("\n"), start=1):
        if not (match := _IMPORT.fullmatch(line)):
            break
        imported = _find(match[1], [*search_paths, path.parent], f"{path}:{number}: #import")
        yield from _with_imports(imported, search_paths, seen)
    yield str(path), text


def _override(text: str, reader: YamlReader) -> Block:
    path, found, typed = text.partition("=")
    keys = [key.strip() for key in path.split(".")]
    if not found or not all(keys) or len(keys) > MAX_DEPTH:
        raise errors.Config.InvalidValue(
            f"--config_override={text}: expected KEY.KEY=VALUE, such as mlperf.flags.scale=mini."
        )
    source = "--config_override"
    value = reader.read(typed, f"{source} {path}")
    origin = Origin(source, None, typed.strip() if isinstance(value, int | float) else None)
    for key in reversed(keys):
        parent = Block()
        parent.put(key, value, origin)
        value, origin = parent, Origin(source)
    return parent
