"""Keeps a user's text as text in each scheduler's own language. All take printable text."""

import json
import shlex
from collections.abc import Iterable


def shell(words: Iterable[str]) -> str:
    """Each flag that has a value begins a line."""
    return "".join(
        (" \\\n  " if word.startswith("--") and "=" in word else " ") + shlex.quote(word)
        for word in words
    ).lstrip()


def cron_word(word: str) -> str:
    """cron ends a command at a bare %, and some crons take two backslashes for one."""
    return shlex.quote(word).replace("\\", "\\''").replace("%", "\\%")


def github(script: str) -> str:
    """For text in single quotes, where GitHub would still evaluate an expression."""
    return script.replace("${{", "$''{{")


def systemd_text(text: str) -> str:
    return text.replace("%", "%%")


def systemd_word(word: str) -> str:
    if shlex.quote(word) != word:
        word = '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"'))
    return systemd_text(word)


def systemd_command(words: Iterable[str]) -> str:
    return " ".join(systemd_word(word).replace("$", "$$") for word in words)


def kubernetes_word(word: str) -> str:
    """The kubelet would put a variable's value in place of $(NAME), and takes $$ for $."""
    return data(word.replace("$", "$$"))


def yaml_lines(text: str) -> str:
    """A whole file as a YAML value, to be indented under its key. It has to end in a line break."""
    return "|2+\n" + text.removesuffix("\n")


def data(value: object) -> str:
    """For JSON and YAML alike. YAML would not join the halves of an escaped emoji."""
    return json.dumps(value, ensure_ascii=False)


FILTERS = {
    each.__name__: each
    for each in (
        *(shell, cron_word, github, systemd_text, systemd_word, systemd_command),
        *(kubernetes_word, yaml_lines, data),
    )
} | {"word": lambda text: shlex.quote(str(text))}
