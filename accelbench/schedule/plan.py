"""What is to be scheduled, whichever scheduler does it."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelbench import providers
from accelbench.config.invocation import Invocation
from accelbench.config.options import declared
from accelbench.config.settings import Ssh
from accelbench.config.specs import RunSpec

AFTERMATH_MINUTES = 30
"""From the deadline to SIGTERM: for teardown, uploads and the report."""
GRACE_MINUTES = 20
"""From SIGTERM to SIGKILL."""
SETUP_MINUTES = 10
"""For a hosted runner to start, install and finish."""
SWEEP_MINUTES = 45


@dataclass(frozen=True)
class Plan:
    flags: Invocation
    runs: Sequence[RunSpec]
    typed: Mapping[str, Sequence[str]]
    """The flags to pass on to `pkb nightly`, none of them secret."""
    secret_variables: Sequence[str]
    """Their names. Installing copies each from the user's shell to the scheduler's own store."""
    folder: Path
    """Where the files go."""
    stem_length: int = 30
    """How much of the suite's file name goes into `name`."""

    @property
    def name(self) -> str:
        """One that every scheduler takes, and that no other suite has."""
        suite = Path(self.flags.benchmark_config_file or "").stem
        plain = "-".join(re.findall(r"[a-z0-9]+", suite.lower()[: self.stem_length]))
        mark = hashlib.sha256(suite.encode()).hexdigest()[:6] if plain != suite else ""
        return "-".join(filter(None, ("accelbench", plain, mark)))

    @property
    def stop_minutes(self) -> int:
        return math.ceil(self.flags.deadline_minutes) + AFTERMATH_MINUTES

    @property
    def hosted_minutes(self) -> int:
        return SETUP_MINUTES + self.stop_minutes + GRACE_MINUTES

    @property
    def limit(self) -> list[str]:
        """Only pkb gets the signal: it needs its own child processes in order to tear down."""
        return ["timeout", "--foreground", f"-k{GRACE_MINUTES}m", f"{self.stop_minutes}m"]

    @property
    def nightly(self) -> list[str]:
        names = sorted(self.typed, key=lambda name: name != "benchmark_config_file")
        return ["nightly", *(f"--{name}={text}" for name in names for text in self.typed[name])]

    @property
    def sweeps(self) -> list[list[str]]:
        """One for each account. They do not read the suite, so a broken one cannot stop them."""
        places = [
            (f"--cloud={machine.cloud}", *_as_flags(machine.cloud, run.flags))
            for run in self.runs
            for machine in run.machines
            if machine.abilities.is_allocated
        ]
        journal = [f"--history_db={self.flags.history_db}"] if self.flags.history_bucket else []
        return [
            ["sweep", "--delete", *place, *journal]
            for place in dict.fromkeys(places or [("--cloud=Local",)])
        ]

    @property
    def jobs(self) -> dict[str, list[str]]:
        """The night and each sweep, by name."""
        sweeps = {f"{self.name}-sweep{n or ''}": each for n, each in enumerate(self.sweeps)}
        return {self.name: self.nightly, **sweeps}


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    files: dict[str, tuple[str, dict[str, Any]]]
    """For each name, its template and what that alone is given."""
    shared: dict[str, Any]
    """What every template is given."""


def _as_flags(cloud: str, flags: Mapping[str, Any]) -> Iterator[str]:
    for name in (*providers.account_flags(cloud, flags), *declared(Ssh)):
        if (value := flags.get(name)) is not None:
            yield f"--{name}={','.join(value) if isinstance(value, tuple) else value}"
