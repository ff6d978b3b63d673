"""Plain dicts and lists that remember where each entry was written, for error messages."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.config import secrets
from accelbench.config.spelling import suggest


class Origin(NamedTuple):
    source: str
    line: int | None = None
    text: str | None = None
    """A scalar as it was typed. `3.10` is the number 3.1, but as a version it is this."""

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class Block(dict[str, Any]):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.origins: dict[str, Origin] = {}

    def put(self, key: str, value: Any, origin: Origin | None) -> None:
        self[key] = value
        if origin:
            self.origins[key] = origin
        else:
            self.origins.pop(key, None)


class Items(list[Any]):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.origins: dict[int, Origin] = {}


def origin_of(container: object, key: Any) -> Origin | None:
    return container.origins.get(key) if isinstance(container, Block | Items) else None


def merge(*layers: Mapping[str, Any]) -> Block:
    """A deep copy in which later layers win. Maps merge; lists, scalars and null replace."""
    merged = Block()
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            if isinstance(value, Mapping) and isinstance(below, Mapping):
                merged.put(key, merge(below, value), origin_of(layer, key))
            else:
                merged.put(key, _copy(value), origin_of(layer, key))
    return merged


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return merge(value)
    if isinstance(value, list):
        items = Items(map(_copy, value))
        items.origins.update(getattr(value, "origins", {}))
        return items
    return value


def describe(value: object) -> str:
    if isinstance(value, Mapping):
        return "a map"
    if isinstance(value, list | tuple):
        return "a list"
    secrets.learn(value)  # Cut short, it could not be found later.
    return "nothing" if value is None else repr(secrets.hidden(value))[:80]


class Node(NamedTuple):
    """A value with its place in the configuration."""

    value: Any
    path: str = ""
    origin: Origin | None = None

    def locate(self, message: str) -> str:
        return ": ".join(str(part) for part in (self.origin, self.path, message) if part)

    def invalid(self, message: str) -> errors.BadInput:
        return errors.Config.InvalidValue(self.locate(message))

    def missing(self, message: str) -> errors.BadInput:
        return errors.Config.MissingOption(self.locate(message))

    def unrecognized(self, message: str) -> errors.BadInput:
        return errors.Config.UnrecognizedOption(self.locate(message))

    def mapping(self) -> Mapping[str, Any]:
        """Null counts as an empty map."""
        if self.value is None:
            return {}
        if not isinstance(self.value, Mapping):
            raise self.invalid(f"expected a map of keys and values, got {describe(self.value)}.")
        return self.value

    def child(self, key: str) -> "Node":
        """The entry, which is null if there is none."""
        block = self.mapping()
        path = f"{self.path}.{key}" if self.path else key
        return Node(block.get(key), path, origin_of(block, key) or self._place())

    def entries(self) -> Iterator[tuple[str, "Node"]]:
        return ((key, self.child(key)) for key in self.mapping())

    def items(self) -> list["Node"]:
        """Null counts as an empty list."""
        if not isinstance(self.value, list | tuple | None):
            raise self.invalid(f"expected a list, got {describe(self.value)}.")
        return [
            Node(item, f"{self.path}[{index}]", origin_of(self.value, index) or self._place())
            for index, item in enumerate(self.value or ())
        ]

    def allow_keys(self, known: Iterable[str]) -> None:
        names = set(known)
        for key, entry in self.entries():
            if key not in names:
                raise entry.unrecognized(f"unknown key '{key}'.{suggest(key, names)}")

    def _place(self) -> Origin | None:
        return self.origin and self.origin._replace(text=None)
