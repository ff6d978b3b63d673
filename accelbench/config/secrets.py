"""Passwords, tokens and signatures, and how they are kept out of all that is printed or stored.

A value that is a secret as a whole is a `Secret`. One inside other text, such as the password in an
address, is found by `learn` when the text comes in. Either way this process then knows it, and
`hidden` takes it out of whatever leaves, even when a program on a machine has repeated it.
"""

import json
import mmap
import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

MASK = "(secret)"

_WORDS = r"passw(?:or)?d|passphrase|secret|(?:api|access|secret|account|license|ngc)[-_]?key"
_TOKEN = r"(?<!bos_)(?<!eos_)(?<!pad_)(?<!unk_)(?<!per_)token"
_NAME = re.compile(rf"{_WORDS}|credential|{_TOKEN}$", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"""(?P<before>(?:(?i:{_WORDS}|{_TOKEN}|authorization)|_PAT)["']?(?:=|:\ *)
                    ["']?(?:(?:Bearer|Basic)\ )?)
         (?P<secret>(?<=")[^"]+|(?<=')[^']+|[^\s"',;&}}]+)""",
    re.VERBOSE,
)
_WHOLE_ASSIGNMENT = re.compile(rf"(?P<before>\w*(?i:{_WORDS}|{_TOKEN})=)(?P<secret>[^\s,\"']+)")
"""With no shell or YAML around it, `&`, `;` and `}` are part of the password."""
_PAIR = re.compile(r"(?:[\w-]+\.)*(?P<name>[\w-]+)[=:](?!//)(?P<value>.+)", re.DOTALL)
_OPTION = re.compile(rf"(?P<before>--[\w-]{{0,40}}(?i:{_WORDS}|{_TOKEN}) +)(?P<secret>[^\s-]\S*)")
_NO_SECRET = re.compile(
    rf"\$(?:[({{].*|[a-z_]\w*)|true|false|none|null|[\d.]{{1,5}}|{re.escape(MASK)}", re.IGNORECASE
)
"""A variable's name, a switch or a count, as in MAX_TOKEN=128."""
_LOGIN = re.compile(
    r"""(?P<scheme>\w{0,8})://(?P<user>[^\s/:@\[]*)
        (?::(?P<password>[^\s/]*|(?!\d*/)[^\s:@,]{1,100}))?@(?!sha256:)""",
    re.VERBOSE,
)
"""An AWS key may hold a slash. A port before a path, and a tag before a digest, are no password."""
_SHORTEST_TOKEN = 20
_QUERY = re.compile(r"\?(?P<query>[\w.-]+=[^\s#\"']*)")
_SIGNING = re.compile(r"(?:sig|signature|token|key|secret|password|credential|auth|code)$", re.I)
_ISSUED = re.compile(
    r"\b(?:hf_|gh[opsur]_|github_pat_|glpat-|nvapi-|xox[abp]-|sk-|ya29\.)"
    r"(?=[\w-]*[A-Z])[A-Za-z0-9_-]{30,}"
)
"""The shapes that Hugging Face, GitHub, GitLab, NGC, Slack, OpenAI and Google give their tokens."""
_ORDINARY = re.compile(r".{0,7}|(?=.{,15}$)[a-z]*\d*", re.DOTALL)
"""Such a text could be part of a result, as `resnet50` is, so it is hidden only in its setting."""

_replacements: dict[str, str] = {}


class Secret:
    """Text that only `reveal` gives. It prints as a mask, and JSON and pickle refuse it."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text
        learn_whole(text)

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return MASK

    def __bool__(self) -> bool:
        return bool(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __deepcopy__(self, memo: object) -> "Secret":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A secret cannot be stored.")


def is_name_of_one(name: str) -> bool:
    return _NAME.search(name) is not None


def learn(value: object) -> None:
    """Comes to know the secrets in what the user gave: text, or maps and lists of it."""
    if isinstance(value, str):
        for user in _lone_users(value):
            _know(user, "/", "@", is_doubtful=_is_like_a_name(user))
        for before, secret, after in _found_in(value):
            if secret and not _NO_SECRET.fullmatch(secret):
                _know(secret, before, after)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            learn(item)


def learn_whole(text: str) -> None:
    """For a text that the user says is a secret."""
    _know(text.strip())


def learn_flag(name: str, value: str) -> None:
    """For a flag that the user says holds a secret. Its items and labels go their own ways."""
    learn(value)
    is_located = are_in(value)  # Then the rest, as in MODEL=llama2-70b, may well be in a result.
    for item in {value, *value.split(",")}:
        _know(item.strip(), f"{name}=")
        if not is_located and "," not in item and (pair := _PAIR.fullmatch(item)):
            _know(pair["value"], f"{pair['name']}=")


def _lone_users(text: str) -> Iterator[str]:
    """Git hosts take a token in the user's place."""
    for login in _LOGIN.finditer(text):
        user, is_alone = login["user"], login["password"] in (None, "", "x-oauth-basic")
        if is_alone and login["scheme"].startswith("http") and not _NO_SECRET.fullmatch(user):
            yield user


def _is_like_a_name(user: str) -> bool:
    """Such as `first.last`, which is in the paths of that user's files too."""
    return len(user) < _SHORTEST_TOKEN or not any(map(str.isdigit, user))


def _found_in(text: str) -> Iterator[tuple[str, str, str]]:
    """Each secret, between the texts that show it to be one."""
    for login in _LOGIN.finditer(text):
        if login["password"]:
            yield f"{login['user']}:", login["password"], "@"
    for address in _QUERY.finditer(text):
        pairs = [pair.partition("=") for pair in address["query"].split("&")]
        if signing := [(name, value) for name, _, value in pairs if _SIGNING.search(name)]:
            yield "?", address["query"], ""  # All of it, as the rest changes with each signature.
            yield from ((f"{name}=", value, "") for name, value in signing)
    for pattern in (_ASSIGNMENT, _OPTION):
        yield from ((each["before"], each["secret"], "") for each in pattern.finditer(text))
    if whole := _WHOLE_ASSIGNMENT.fullmatch(text):
        yield whole["before"], whole["secret"], ""
    yield from (("", token, "") for token in _ISSUED.findall(text))


def _know(secret: str, before: str = "", after: str = "", *, is_doubtful: bool = False) -> None:
    is_distinct = not (is_doubtful or _ORDINARY.fullmatch(secret))
    for form in _spellings(secret):
        if is_distinct and not _ORDINARY.fullmatch(form):
            _replacements[form] = MASK
        elif before:
            _replacements[f"{before}{form}{after}"] = f"{before}{MASK}{after}"


def _spellings(secret: str) -> set[str]:
    """As it is, and as names, addresses, shells, JSON and Python's messages spell it."""
    quoted = shlex.quote(f" {secret}")[2:-1]
    forms = {secret, secret.lower(), unquote(secret), quoted}
    forms |= {json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    return set(filter(None, forms))


@lru_cache(1)
def _any_of(texts: tuple[str, ...]) -> re.Pattern[str]:
    """The longest goes first, since it may hold others."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))


def hidden(value: Any) -> Any:
    """Text, or maps and lists of it, with a mask for every secret that this process knows."""
    if isinstance(value, Secret):
        return MASK
    if isinstance(value, str | os.PathLike) and _replacements:
        pattern = _any_of(tuple(_replacements))
        text, count = pattern.subn(lambda found: _replacements[found[0]], str(value))
        return text if count else value
    if isinstance(value, Mapping):
        return {hidden(key): _hidden_beside(key, item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(hidden, value))
    return list(map(hidden, value)) if isinstance(value, list) else value


def _hidden_beside(name: object, value: Any) -> Any:
    """A short secret is known only with its name, which in a map is its key."""
    if type(value) in (list, tuple):
        return type(value)(_hidden_beside(name, item) for item in value)
    if isinstance(value, str) and _replacements and _ORDINARY.fullmatch(value):
        for named in (f"{name}=", f"{name}:"):
            if hidden(named + value) == named + MASK:
                return MASK
    return hidden(value)


def are_in(value: object) -> bool:
    return bool(hidden(value) != value)


def hide_in_file(path: Path) -> None:
    """In place and with stars, so that a log can be gigabytes long, and offsets into it hold."""
    if not (_replacements and path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        present = [text for text in _replacements if content.find(os.fsencode(text)) >= 0]
    if not present:
        return
    path.chmod(path.stat().st_mode | stat.S_IWUSR)
    with path.open("r+b") as writable, mmap.mmap(writable.fileno(), 0) as content:
        for text in sorted(present, key=len, reverse=True):
            before, _, after = map(os.fsencode, _replacements[text].partition(MASK))
            wanted, start = os.fsencode(text), 0
            stars = b"*" * (len(wanted) - len(before) - len(after))
            while (start := content.find(wanted, start)) >= 0:
                content[start : start + len(wanted)] = before + stars + after
                start += len(wanted)
