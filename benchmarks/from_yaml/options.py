"""The `options` of a YAML benchmark: each is a flag, a label and a variable of the command."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from accelbench.config import secrets
from accelbench.config.options import Option
from accelbench.config.secrets import Secret
from accelbench.config.tree import Node

RANKS = "ranks_per_host"
MOST_RANKS = 1024
_VARIABLE = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_TAKEN = re.compile(
    r"(BASH|ACCELBENCH_).*|E?UID|PPID|S?RANDOM|SECONDS|LINENO|GROUPS|(OLD)?PWD|IFS|OPTIND|SHELLOPTS"
)
"""A value for one of these would not reach the command."""


@dataclass(frozen=True, kw_only=True)
class _AsTyped(Option):
    """A number only where it is written back the same, so that 3.10 and 007 stay as they are."""

    def read(self, node: Node) -> Any:
        value = super().read(node)
        if isinstance(value, str):
            for kind in (int, float):
                with contextlib.suppress(ValueError):
                    if str(number := kind(value)) == value and value[-1].isdigit():
                        return number
        return value


def read(block: Node, prefix: str) -> dict[str, Option]:
    found = {}
    for name, node in block.entries():
        if not _VARIABLE.fullmatch(name):
            raise node.invalid("an option becomes a variable, so use only letters, digits and _.")
        if _TAKEN.fullmatch(name) or name == RANKS:
            raise node.invalid("bash or accelbench sets this variable. Choose another name.")
        found[name] = _option(prefix + name, node)
    return found


def ranks(prefix: str, default: int | None) -> Option:
    help = "Default: one for each GPU, or else one."
    return Option(
        name=prefix + RANKS, default=default, kind=int, help=help, minimum=1, maximum=MOST_RANKS
    )


def _option(flag: str, node: Node) -> Option:
    default, help, choices = node, None, ()
    if isinstance(node.value, Mapping):
        node.allow_keys(("default", "help", "choices", "minimum"))
        default, help = node.child("default"), Option(name="").read(node.child("help"))
        choices = Option(name="", is_list=True).read(node.child("choices")) or ()
        if (least := Option(name="", kind=int).read(node.child("minimum"))) is not None:
            if choices:
                raise node.invalid("give either `choices` or `minimum`.")
            whole = Option(name=flag, kind=int, help=help or "", minimum=least)
            return replace(whole, default=whole.read(default))
    is_switch = str(Option(name="").read(default)).lower() in ("true", "false") and not choices
    declared = _AsTyped(
        name=flag, kind=bool if is_switch else str, help=help or "", choices=choices
    )
    value = declared.read(default)
    if secrets.is_name_of_one(flag) and isinstance(value, str | None):
        return replace(declared, secret=True, default=value and Secret(value))
    return replace(declared, default=value)


def variables(options: Mapping[str, Option], flags: Mapping[str, Any]) -> dict[str, str]:
    return {name: _text(flags.get(each.name, each.default)) for name, each in options.items()}


def _text(value: object) -> str:
    if isinstance(value, Secret):
        return value.reveal()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
