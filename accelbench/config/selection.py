"""Decides which benchmarks run, and checks the top level of the user's config."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from accelbench.config.options import Option
from accelbench.config.pkb_names import DEFAULT_BENCHMARK, OTHER_BENCHMARKS
from accelbench.config.spelling import closest, suggest
from accelbench.config.tree import Node
from accelbench.config.user_config import UserConfig

_log = logging.getLogger(__name__)
_SECTIONS = ("flags", "benchmarks")
_NAME = Option(name="name")


class Choice(NamedTuple):
    benchmark: str
    label: str
    config: Node


def choose(
    asked_for: Sequence[str] | None,
    user: UserConfig,
    available: Collection[str],
    users_own: Sequence[str],
) -> list[Choice]:
    root = user.root
    if asked_for is None and root.child("benchmarks").items():
        choices = [_listed(entry, root, available) for entry in root.child("benchmarks").items()]
    else:
        labels = dict.fromkeys(
            (users_own or [DEFAULT_BENCHMARK]) if asked_for is None else asked_for
        )
        flag = Node(None, "--benchmarks")
        if not labels:
            raise flag.invalid("name at least one benchmark. `pkb list` shows them.")
        choices = [_choice(label, root.child(label), flag, root, available) for label in labels]
    _check_top_level(user, available)
    return choices


def benchmark_blocks(user: UserConfig, available: Collection[str]) -> list[Node]:
    """The top-level blocks for benchmarks that we have, whether or not they are to run."""
    blocks = user.root.entries()
    return [
        n for key, n in blocks if str(n.value["name"] if _is_named_config(n) else key) in available
    ]


def _listed(entry: Node, root: Node, available: Collection[str]) -> Choice:
    """As in PKB, `- mlperf: null` means the defaults. A bare name means what --benchmarks does."""
    if isinstance(entry.value, str):
        return _choice(entry.value, root.child(entry.value), entry, root, available)
    if len(entry.mapping()) != 1:
        raise entry.invalid(
            "expected one benchmark, as in `- mlperf:`, with its config indented beneath the name."
        )
    [(label, config)] = entry.entries()
    block = root.child(label)
    if config.value is None and label not in available:  # A named config has no defaults.
        config = block
    elif block.value and block.value != config.value:
        own = "asks for the defaults" if config.value is None else "has its own config"
        _log.warning(config.locate(f"{own}, so the top-level '{label}' does not apply."))
    return _choice(label, config, entry, root, available)


def _choice(label: str, config: Node, asker: Node, root: Node, known: Collection[str]) -> Choice:
    benchmark = _NAME.read(config.child("name"))
    if benchmark:
        asker = config.child("name")
    benchmark = benchmark or label
    if benchmark in known:
        return Choice(benchmark, label, config)
    if benchmark in OTHER_BENCHMARKS:
        raise asker.invalid(
            f"accelbench does not have PKB's benchmark '{benchmark}'. It has "
            f"{', '.join(sorted(known))}; add your own with --benchmark_modules."
        )
    labels = [key for key, node in root.entries() if _is_named_config(node) and key != label]
    raise asker.invalid(f"unknown benchmark '{benchmark}'.{suggest(benchmark, [*known, *labels])}")


def _is_named_config(node: Node) -> bool:
    return isinstance(node.value, Mapping) and "name" in node.value


def _check_top_level(user: UserConfig, available: Collection[str]) -> None:
    for key, node in user.root.entries():
        is_named = _is_named_config(node)
        benchmark = str(node.value["name"]) if is_named else key
        if key in _SECTIONS or benchmark in available:
            continue
        if key in user.anchor_holders:
            if meant := closest(key, [*available, *_SECTIONS], cutoff=0.9):
                _log.warning(node.locate(f"read only for its anchors. Did you mean '{meant}'?"))
        elif benchmark in OTHER_BENCHMARKS:
            _log.warning(node.locate(f"ignored: accelbench does not have PKB's '{benchmark}'."))
        elif is_named:
            raise node.child("name").invalid(
                f"unknown benchmark '{benchmark}'.{suggest(benchmark, available)}"
            )
        elif key in ("static_vms", "vm_groups", "tpu_groups"):
            raise node.unrecognized(
                f"'{key}' has no effect at the top level. It belongs under "
                f"BENCHMARK{'.vm_groups.GROUP' if key == 'static_vms' else ''}."
            )
        else:
            hint = suggest(key, [*available, *_SECTIONS])
            if key in ("name", "command", "metrics"):
                hint = " If this file defines a benchmark, give it to --benchmark_modules."
            raise node.unrecognized(f"unknown top-level key '{key}'.{hint}")
