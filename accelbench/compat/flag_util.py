"""PKB's `flag_util`: flags that hold ranges of numbers, as in `1,2,8-32-8`, or a quantity."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

_MOST = 100_000
# With colons between them, the numbers of a range may be negative.
_ITEM_FORMS = (
    re.compile(r"(-?\d+)(?::(-?\d+)(?::(-?\d+))?)?"),
    re.compile(r"(\d+)-(\d+)(?:-(\d+))?"),
)
_QUANTITY = re.compile(r"\s*([-+]?[\d.]+(?:e[-+]?\d+)?)\s*([^\W\d]+(?:/[^\W\d]+)?|%)\s*")


def IntegerList(groups: Iterable[int | Sequence[int]]) -> list[int]:
    """Each group is a number, or `(first, last)`, or `(first, last, step)`."""
    numbers: list[int] = []
    for group in groups:
        span = _span(group) if isinstance(group, int) else _span(*group)
        numbers += span[: _MOST + 1]
        if len(numbers) > _MOST:
            raise ValueError(f"it has more than {_MOST:,} numbers")
    return numbers


def _span(first: int, last: int | None = None, step: int = 1) -> range:
    if step == 0:
        raise ValueError("a step cannot be 0")
    last = first if last is None else last
    direction = 1 if first <= last else -1
    return range(first, last + direction, abs(step) * direction)


def _group(item: object) -> list[int]:
    for form in _ITEM_FORMS:
        if match := form.fullmatch(str(item).strip()):
            return [int(number) for number in match.groups() if number]
    raise ValueError(f"{item!r} is neither a whole number nor a range")


class IntegerListParser(flags.ArgumentParser[list[int]]):
    WARN, EXCEPTION = "warn", "exception"
    syntactic_help = "whole numbers and ranges, such as 1,2,8-32-8"

    def __init__(self, on_nonincreasing: str | None = None) -> None:
        self._must_rise = on_nonincreasing == self.EXCEPTION

    def parse(self, argument: Any) -> list[int]:
        items = argument if isinstance(argument, list) else str(argument).split(",")
        numbers = IntegerList(map(_group, items))
        if self._must_rise and numbers != sorted(set(numbers)):
            raise ValueError("each number must be greater than the one before")
        return numbers

    def flag_type(self) -> str:
        return "integer list"


def DEFINE_integerlist(
    name: str, default: Any, help: str, on_nonincreasing: str | None = None, **more: Any
) -> flags.FlagHolder[Any]:
    parser = IntegerListParser(on_nonincreasing)
    serializer: flags.ArgumentSerializer[Any] = flags.ListSerializer(",")
    holder: flags.FlagHolder[Any] = flags.DEFINE(
        parser, name, default, help, serializer=serializer, **more
    )
    return holder


def _quantity(argument: Any) -> Any:
    """Not with pint's own parser, which would evaluate any arithmetic."""
    from accelbench.compat import units

    if isinstance(argument, units.Quantity):
        return argument
    if not (match := _QUANTITY.fullmatch(str(argument).replace(" / ", "/"))):
        raise ValueError("it needs a number and a unit, as in 4KiB")
    try:
        return units.Quantity(int(match[1]) if match[1].isdigit() else float(match[1]), match[2])
    except units.UndefinedUnitError:
        raise ValueError(f"{match[2]} is not a unit") from None


class UnitsParser(flags.ArgumentParser[Any]):
    """`convertible_to` is a unit or its name, or several of which any will do."""

    def __init__(self, convertible_to: Any) -> None:
        from accelbench.compat import units  # pint is slow to load.

        is_several = isinstance(convertible_to, list | tuple | set)
        self._kinds = [units.Unit(u) for u in (convertible_to if is_several else [convertible_to])]
        self.syntactic_help = f"a quantity in a unit like {' or '.join(map(str, self._kinds))}"

    def parse(self, argument: Any) -> Any:
        quantity = _quantity(argument)
        # To pint, bytes and percent are both without a dimension, but their roots differ.
        roots = [(1 * kind).to_root_units().units for kind in self._kinds]
        if quantity.to_root_units().units not in roots:
            raise ValueError(f"{quantity.units} measures something else")
        return quantity

    def flag_type(self) -> str:
        return "quantity"


def DEFINE_units(
    name: str, default: Any, help: str, convertible_to: Any, **more: Any
) -> flags.FlagHolder[Any]:
    holder: flags.FlagHolder[Any] = flags.DEFINE(
        UnitsParser(convertible_to),
        name,
        default,
        help,
        serializer=flags.ArgumentSerializer(),
        **more,
    )
    return holder
