"""Every flag that exists, and the checking of a set of them against it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from accelbench.config import pkb_names, settings
from accelbench.config.invocation import Invocation
from accelbench.config.options import Option, declared
from accelbench.config.spelling import closest, suggest
from accelbench.config.tree import Node

_log = logging.getLogger(__name__)
_OFF = ("", "false", "none", "0", "[]")


@dataclass(frozen=True)
class FlagGroup:
    module: str
    """What `--helpmatch` matches."""
    title: str
    options: Mapping[str, Option]

    @classmethod
    def of(cls, declaration: type) -> "FlagGroup":
        title = (declaration.__doc__ or "").strip().partition("\n")[0]
        if title.startswith(f"{declaration.__name__}("):  # What a dataclass makes up for itself.
            title = f"Flags of {declaration.__module__}."
        return cls(declaration.__module__, title, declared(declaration))


def core_groups() -> list[FlagGroup]:
    return [FlagGroup.of(each) for each in (Invocation, *settings.RUN_SETTINGS)]


class Flag(NamedTuple):
    value: Any
    node: Node
    """As the user wrote it."""


Flags = dict[str, Flag]


def values(flags: Flags) -> dict[str, Any]:
    return {name: flag.value for name, flag in flags.items()}


class FlagSchema:
    def __init__(self) -> None:
        self._deferred: list[tuple[str, Callable[[], Iterable[FlagGroup]]]] = []
        self._groups: dict[tuple[str, str], FlagGroup] = {}
        self._options: dict[str, Option] = {}
        self._warned: set[str] = set()
        for group in core_groups():
            self.add(group)

    def add(self, group: FlagGroup) -> None:
        """Benchmarks may share a group, and each may add to it."""
        key = group.module, group.title
        earlier = self._groups[key].options if key in self._groups else {}
        self._groups[key] = replace(group, options={**earlier, **group.options})
        self._options = {**group.options, **self._options}  # The first to take a name keeps it.

    def defer(self, prefix: str, load: Callable[[], Iterable[FlagGroup]]) -> None:
        """`load` imports the flags' owner. Those that begin with `prefix` are looked for there."""
        self._deferred.append((prefix, load))

    def groups(self) -> list[FlagGroup]:
        self._load()
        return list(self._groups.values())

    def find(self, name: str) -> Option | None:
        """The option of that name, or of that old name."""
        if name not in self._options:
            name = pkb_names.OLD_FLAG_NAMES.get(name, name)
        if name not in self._options:
            self._load(name)
        if name not in self._options:
            self._load()
        return self._options.get(name)

    def _load(self, name: str | None = None) -> None:
        """The likely owners of that flag, or else all."""
        for prefix, load in list(self._deferred):
            if name is None or name.startswith(prefix):
                self._deferred.remove((prefix, load))
                for group in load():
                    self.add(group)

    def read(self, entries: Iterable[tuple[str, Node]]) -> Flags:
        """Checks flags from one place, and files them under their current names."""
        flags: Flags = {}
        for name, node in entries:
            option = self.find(name)
            if option is None:
                self.pass_over(name, node)
                continue
            value = option.read(node)
            if earlier := flags.get(option.name):
                if not option.is_list and earlier.value != value:
                    raise node.invalid(f"contradicts {earlier.node.path}, which is the same flag.")
                value = earlier.value + value if option.is_list else value
            flags[option.name] = Flag(value, node)
        return flags

    @staticmethod
    def is_from_pkb(name: str) -> bool:
        is_listed = pkb_names.why_ignored(name) is not None or name in pkb_names.REFUSED_FLAGS
        return is_listed or pkb_names.benchmark_that_owns(name) is not None

    def pass_over(self, name: str, node: Node) -> None:
        """Deals with a flag that is not ours: warns once if that is harmless, or else raises."""
        reason = pkb_names.why_ignored(name)
        if refusal := pkb_names.REFUSED_FLAGS.get(name):
            is_off = str(node.value).lower() in _OFF and name not in pkb_names.ONLY_ON_OR_OFF
            if not is_off:
                raise node.invalid(f"this PKB flag is not supported: {refusal}.")
            reason = "it is not supported, and is switched off"
        owner = pkb_names.benchmark_that_owns(name)
        if not reason and owner and not closest(name, self._known_names(), cutoff=0.85):
            reason = f"it belongs to {owner}, which accelbench does not have"
        if not reason:
            raise node.unrecognized(f"unknown flag '{name}'.{suggest(name, self._known_names())}")
        if name not in self._warned:
            self._warned.add(name)
            _log.warning("Ignoring the PKB flag --%s: %s.", name, reason)

    def _known_names(self) -> Iterator[str]:
        for group in self.groups():
            yield from group.options
        yield from (*pkb_names.OLD_FLAG_NAMES, *pkb_names.IGNORED_FLAGS, *pkb_names.REFUSED_FLAGS)
