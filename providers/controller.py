"""The way to the machine that `pkb` runs on, for the Local provider and for subcommands."""

import sys
from dataclasses import dataclass
from pathlib import Path

from accelbench import errors
from accelbench.remote.session import Link, agent_arguments
from accelbench.remote.subprocess_link import SubprocessLink

NAME = "Local"
"""Of the provider whose machines are the controller."""
SUFFIX = ".machine"
"""Of the folder that holds all of one machine's files."""


@dataclass(frozen=True)
class LocalRoute:
    working_folder: Path

    def __str__(self) -> str:
        return "this machine"

    def open(self) -> Link:
        if not self.working_folder.is_dir():
            raise errors.Setup.InvalidSetupError(f"its folder {self.working_folder} is gone.")
        return SubprocessLink([sys.executable, *agent_arguments()], cwd=self.working_folder)
