"""The `setup` or the `command` of a YAML benchmark, as bash runs it."""

import re
import subprocess
from typing import NamedTuple, Self

from accelbench.config.options import Option
from accelbench.config.tree import Node

# As `set -e -o pipefail`, or `train | tee log` would hide a crash. But a writer that SIGPIPE ends
# because its reader has had enough, as in `nvidia-smi | head`, has not failed. It is all one line,
# so that bash's messages count the script's own.
_STRICT = """
set -E -o pipefail;
_on_error() {
    [[ $1 = 141 && ($2 = 0 || ${_cut_off-}) ]] || exit "$1";
    _cut_off=yes;
    ((BASH_SUBSHELL == 0)) || trap _on_exit EXIT;
};
_on_exit() { [[ $? != 141 || ! ${_cut_off-} ]] || exit 0; };
trap '_on_error $? ${PIPESTATUS[-1]}' ERR;
trap '{ _on_exit; } 2>/dev/null' EXIT;
""".replace("\n", " ")
_TURNS_ERREXIT_OFF = re.compile(r"\bset +\+(\w*e|o +errexit)")
"""The traps above would not heed that."""
# Ranks share their output, and Python writes a line and its end apart, so lines would run together.
_WHOLE_LINES = """"$@" | grep -a --line-buffered ''; exit ${PIPESTATUS[0]}"""


class Script(NamedTuple):
    text: str
    node: Node

    @classmethod
    def read(cls, node: Node) -> Self:
        if isinstance(node.value, list):  # One command and its arguments, or several commands?
            raise node.invalid("expected text, got a list. For several lines, start them with `|`.")
        if not (text := Option(name="").read(node)).strip():
            raise node.invalid("it is empty.")
        return cls(text, node)

    @property
    def argv(self) -> list[str]:
        strict = "set -e -o pipefail; " if _TURNS_ERREXIT_OFF.search(self.text) else _STRICT
        return ["bash", "--norc", "-c", strict + self.text, self.node.path]

    @property
    def rank_argv(self) -> list[str]:
        return ["bash", "--norc", "-c", _WHOLE_LINES, "rank", *self.argv]

    def check(self) -> None:
        """Finds a missing quote or `done` before a machine is rented."""
        parsed = subprocess.run(
            ["bash", "--norc", "-O", "extglob", "-n"],
            input=self.text,
            capture_output=True,
            text=True,
            timeout=60,
        )
        if parsed.returncode:
            complaint = parsed.stderr.splitlines()[0].removeprefix("bash: ")
            raise self.node.invalid(f"bash cannot read it, at its {complaint}.")
