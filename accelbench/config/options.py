"""Options, declared once as the fields of a frozen dataclass.

Flags, the checks on YAML, help and the reference page all come from that declaration:

    @dataclass(frozen=True)
    class Options:
        PREFIX = "bandwidth_"
        mode: str = option("quick", "How many sizes to try.", choices=("quick", "range"))

gives `--bandwidth_mode`. A field may be a bool, int, float or str, a tuple of them, a `Secret`,
or None.
"""

import dataclasses
import math
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass
from functools import cache
from typing import Any, TypeVar

from accelbench.config import secrets
from accelbench.config.secrets import Secret
from accelbench.config.spelling import suggest
from accelbench.config.tree import Node, describe

_T = TypeVar("_T")
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "off", "0"), False),
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def option(
    default: Any = MISSING,
    help: str = "",
    *,
    name: str | None = None,
    choices: Iterable[str] | Callable[[], Iterable[str]] = (),
    minimum: float | None = None,
    maximum: float | None = None,
    commas: bool = True,
    repeatable: bool = False,
    check: Callable[[Any], object] | None = None,
    needs_cloud: str | None = None,
) -> Any:
    """Declares a field.

    Args:
        name: The flag's name, if it is not the class's PREFIX followed by the field's name.
        choices: The allowed words. Case is ignored. A function is asked when a value is read.
        commas: Whether a comma separates the items of a list, or is part of one.
        repeatable: Whether repeating the flag adds to a list, or replaces it.
        check: Raises ValueError, with the reason, for a bad value.
        needs_cloud: The provider that it is meant for. It is refused if --cloud was forgotten.
    """
    details = {
        "help": help,
        "name": name,
        "choices": choices if callable(choices) else tuple(choices),
        "minimum": minimum,
        "maximum": maximum,
        "commas": commas,
        "repeatable": repeatable,
        "check": check,
        "needs_cloud": needs_cloud,
    }
    return dataclasses.field(default=default, metadata={"option": details})


@dataclass(frozen=True, kw_only=True)
class Option:
    name: str
    field: str = ""
    default: Any = None
    kind: type = str
    is_list: bool = False
    is_optional: bool = True
    help: str = ""
    choices: tuple[str, ...] | Callable[[], Iterable[str]] = ()
    minimum: float | None = None
    maximum: float | None = None
    commas: bool = True
    repeatable: bool = False
    check: Callable[[Any], object] | None = None
    needs_cloud: str | None = None
    secret: bool = False

    def read(self, node: Node) -> Any:
        """The checked value, from what YAML holds or from the text of a command line."""
        if node.value is None and self.is_optional:
            return None
        secrets.learn(node.value)
        value = self._list(node) if self.is_list else self._item(node)
        try:
            if self.check:
                self.check(value)
        except ValueError as error:
            raise node.invalid(str(error)) from None
        return Secret(str(value)) if self.secret else value

    def _list(self, node: Node) -> tuple[Any, ...]:
        values = []
        for item in node.items() if isinstance(node.value, list | tuple | None) else [node]:
            if self.commas and isinstance(item.value, str):
                words = filter(None, map(str.strip, item.value.split(",")))
                values += [self._item(item._replace(value=word)) for word in words]
            else:
                values.append(self._item(item))
        return tuple(values)

    def _item(self, node: Node) -> Any:
        try:
            value = _convert(self.kind, node)
        except (ValueError, KeyError, OverflowError):
            got = "" if self.secret else f", got {describe(node.value)}"
            raise node.invalid(f"expected {_EXPECTED[self.kind]}{got}.") from None
        if choices := list(self.choices() if callable(self.choices) else self.choices):
            for choice in choices:
                if choice.lower() == value.lower():
                    return choice
            raise node.invalid(f"'{value}' is not allowed.{suggest(value, choices)}")
        if self.minimum is not None and value < self.minimum:
            raise node.invalid(f"must be at least {self.minimum:,}, got {value}.")
        if self.maximum is not None and value > self.maximum:
            raise node.invalid(f"must be at most the limit of {self.maximum:,}, got {value}.")
        return value


def _convert(kind: type, node: Node) -> Any:
    value = node.value
    if not isinstance(value, str | int | float):
        raise ValueError
    typed = node.origin.text if node.origin and not isinstance(value, str) else None
    if kind is str:
        if "\0" in (text := typed or str(value)):
            raise ValueError
        return text
    if kind is bool:
        return _TRUTH[str(value).strip().lower()]
    if isinstance(value, bool) or not math.isfinite(float(value)):
        raise ValueError
    if kind is int and isinstance(value, float) and not value.is_integer():
        raise ValueError
    is_padded = typed and re.fullmatch(r"[-+]?0[0-7]+", typed)  # YAML takes 064 for octal.
    return kind(typed if is_padded else value)


def declared(cls: type) -> dict[str, Option]:
    """The options of a dataclass, by name."""
    return _declared(cls)


@cache
def _declared(cls: type) -> dict[str, Option]:
    hints = typing.get_type_hints(cls)
    found = {}
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        is_optional = type(None) in typing.get_args(hint)
        if is_optional:
            hint = typing.get_args(hint)[0]
        is_list = typing.get_origin(hint) is tuple
        kind = typing.get_args(hint)[0] if is_list else hint
        if kind not in _EXPECTED and hint is not Secret:
            raise TypeError(f"The option {cls.__name__}.{field.name} cannot be a {kind}.")
        details = dict(field.metadata.get("option", {}))
        name = details.pop("name", None) or getattr(cls, "PREFIX", "") + field.name
        found[name] = Option(
            name=name,
            field=field.name,
            default=field.default,
            kind=str if hint is Secret else kind,
            secret=hint is Secret,
            is_list=is_list,
            is_optional=is_optional,
            **details,
        )
    return found


def build(cls: type[_T], values: Mapping[str, Any]) -> _T:
    """An instance from checked values. Those that belong to other classes are passed over."""
    options = declared(cls).values()
    return cls(**{each.field: values[each.name] for each in options if each.name in values})


def decode(cls: type[_T], node: Node, other_keys: Iterable[str] = ()) -> _T:
    """An instance from a YAML map. `other_keys` are allowed in it, and left to the caller."""
    options = declared(cls)
    node.allow_keys([*options, *other_keys])
    for name, each in options.items():
        if each.default is MISSING and name not in node.mapping():
            raise node.missing(f"the key '{name}' is required.")
    return build(cls, {k: options[k].read(entry) for k, entry in node.entries() if k in options})


def values_of(instance: object) -> dict[str, Any]:
    return {name: getattr(instance, each.field) for name, each in declared(type(instance)).items()}
