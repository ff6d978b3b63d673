"""Builds a tree from PyYAML's events.

`yaml.safe_load` would lose line numbers, let a duplicate key through, and expand aliases without
a bound. It also cannot carry anchors from one file into the next, which `#import` needs.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from accelbench import errors
from accelbench.config import secrets
from accelbench.config.spelling import suggest
from accelbench.config.tree import Block, Items, Origin, origin_of

MAX_VALUES = 100_000
"""Counted with every alias written out."""
MAX_DEPTH = 50

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_scalars = yaml.SafeLoader("")
_CONSTRUCTORS = {
    f"{_TAG}{name}": yaml.SafeLoader.yaml_constructors[f"{_TAG}{name}"]
    for name in ("null", "bool", "int", "float")
}
_TEXT_TAGS = {f"{_TAG}{name}" for name in ("str", "timestamp", "value", "merge")}
_PASTED_SPACE = re.compile(r"\xa0(?:(?<![^\s:,-]\xa0)|(?=\s|#|$))")
"""A no-break space from a web page, where YAML needs a plain one. Between words it is text."""


class _Value(NamedTuple):
    value: Any
    text: str | None = None
    size: int = 1
    height: int = 1


class YamlReader:
    """Anchors defined in one text stay visible in those that it reads later."""

    def __init__(self, inherit_from: "YamlReader | None" = None) -> None:
        self._anchors: dict[str, _Value] = dict(inherit_from._anchors) if inherit_from else {}
        self.anchor_holders: set[str] = set()
        """The top-level keys that have an anchor on them or beneath them."""
        self._anchors_defined = 0
        self._values = 0
        self._source = ""
        self._events: Iterator[Any] = iter(())

    def read(self, text: str, source: str) -> Any:
        self._source, text = source, _PASTED_SPACE.sub(" ", text)
        self._events = iter(yaml.parse(text, _Parser))
        documents = []
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    documents.append(self._value(event, depth=0).value)
                    if len(documents) > 1 and documents.pop() is not None:
                        raise self._error(event, "a second YAML document; only one is allowed.")
        except yaml.MarkedYAMLError as error:
            raise errors.Config.ParseError(_explain(error, text, source)) from None
        except (yaml.YAMLError, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            raise errors.Config.ParseError(f"{source}: not valid YAML: {cause}.") from None
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int) -> _Value:
        if isinstance(event, yaml.AliasEvent):
            result = self._alias(event)
            self._count(event, result.size, depth + result.height)
            return result
        self._count(event, 1, depth + 1)
        if isinstance(event, yaml.ScalarEvent):
            result = _Value(self._scalar(event), event.value)
        elif event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
            raise self._error(event, f"the tag {event.tag} is not supported.")
        elif isinstance(event, yaml.SequenceStartEvent):
            result = self._sequence(depth + 1)
        else:
            result = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = result
            self._anchors_defined += 1
        return result

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self._error(
                event, f"more than the limit of {MAX_VALUES:,} values, with aliases expanded."
            )
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels.")

    def _alias(self, event: Any) -> _Value:
        if event.anchor not in self._anchors:
            raise self._error(
                event,
                f"no anchor '&{event.anchor}' is defined above this line, or in a file named by "
                f"an #import line at the very top.{suggest(event.anchor, self._anchors, '*')}",
            )
        return self._anchors[event.anchor]

    def _member(self, key: str, depth: int) -> _Value:
        event = next(self._events)
        if self._is_stray_markup(event) and secrets.is_name_of_one(key):
            # The usual messages would repeat the password.
            raise self._error(event, f"put '{key}' in quotes, as it starts with *, & or !.")
        return self._value(event, depth)

    def _is_stray_markup(self, event: Any) -> bool:
        """An unknown alias, or an anchor or a tag on nothing, as a password may seem to be."""
        if isinstance(event, yaml.AliasEvent):
            return event.anchor not in self._anchors
        is_empty = isinstance(event, yaml.ScalarEvent) and not (event.value or event.style)
        return is_empty and bool(event.anchor or event.tag)

    def _scalar(self, event: Any) -> Any:
        tag = event.tag
        if tag in (None, "!"):
            tag = _scalars.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag in _TEXT_TAGS:
            return event.value
        if tag not in _CONSTRUCTORS:
            raise self._error(event, f"the tag {tag} is not supported.")
        try:
            if len(event.value) > 400:  # No real number is, and long ones are slow to convert.
                raise ValueError
            return _CONSTRUCTORS[tag](_scalars, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError, OverflowError):
            return event.value

    def _sequence(self, depth: int) -> _Value:
        items, members = Items(), []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            members.append(self._value(event, depth))
            items.origins[len(items)] = self._origin(event, members[-1].text)
            items.append(members[-1].value)
        return _collection(items, members)

    def _mapping(self, depth: int) -> _Value:
        block, members = Block(), []
        inherited: list[Any] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth).text
            if key is None:
                raise self._error(event, "a key must be plain text.")
            anchors_before = self._anchors_defined
            member = self._member(key, depth)
            members.append(member)
            if depth == 1 and self._anchors_defined > anchors_before:
                self.anchor_holders.add(key)
            if key == "<<":
                inherited += member.value if isinstance(member.value, list) else [member.value]
                if not all(isinstance(parent, dict) for parent in inherited):
                    raise self._error(event, "'<<' takes a map or a list of maps.")
            elif key in block:
                first = block.origins[key].line
                raise self._error(event, f"duplicate key '{key}' (first on line {first}).")
            else:
                block.put(key, member.value, self._origin(event, member.text))
        for parent in inherited:
            for key, value in parent.items():
                if key not in block:
                    block.put(key, value, origin_of(parent, key))
        return _collection(block, members)

    def _origin(self, event: Any, text: str | None = None) -> Origin:
        return Origin(self._source, event.start_mark.line + 1, text)

    def _error(self, event: Any, message: str) -> errors.BadInput:
        return errors.Config.ParseError(f"{self._origin(event)}: {message}")


def _collection(value: Any, members: list[_Value]) -> _Value:
    height = 1 + max((member.height for member in members), default=0)
    return _Value(value, None, 1 + sum(member.size for member in members), height)


def _explain(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"{source}:{number}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    line = "".join(text.split("\n")[number - 1 : number])
    if line.startswith("```"):
        return f"{source}:{number}: a Markdown code fence is not YAML. Remove the ``` lines."
    indent = line[: len(line) - len(line.lstrip())]
    return f"{message}.{' Indent with plain spaces, not tabs.' if indent.strip(' ') else ''}"
