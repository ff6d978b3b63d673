"""What one `pkb nightly` did. It is kept in the history, as a note."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from accelbench.results.history.model import Note

KIND = "night"
BEGUN = "night begun"
"""The kind of a note that names the `suite`. Its key is the run_uri, and may go on after a dash."""
LEFT_OUT = "LEFT_OUT"


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def rerun_uri(run_uri: str) -> str:
    return f"{run_uri[:11]}x"


def suites_by_run_uri(begun: Iterable[Note]) -> dict[str, str]:
    nights = ((note.key.partition("-")[0], note.content["suite"]) for note in begun)
    return {each: suite for uri, suite in nights for each in (uri, rerun_uri(uri))}


@dataclass(frozen=True)
class Entry:
    name: str
    """The config's name, with the flags that set it apart from its other runs."""
    test: str
    status: str
    """SUCCEEDED, FAILED or LEFT_OUT."""
    detail: str | None = None
    run: str | None = None
    """Its id in the history, if it was started."""
    seconds: float = 0
    cost_usd: float | None = 0
    is_rerun: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} (again)" if self.is_rerun else self.name

    @property
    def reason(self) -> str:
        """The first line of `detail`."""
        return (self.detail or "").partition("\n")[0]


@dataclass
class Night:
    suite: str
    run_uri: str
    started: float
    ended: float = 0
    budget_usd: float | None = None
    entries: list[Entry] = field(default_factory=list)
    swept: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Beside the runs' own: a sweep or an upload that failed, or a config that cannot be used."""
    new_alerts: list[str] = field(default_factory=list)
    """The keys of those that were first raised on this night."""

    @classmethod
    def from_note(cls, note: Note) -> "Night":
        night = cls(**note.content)
        night.entries = [Entry(**each) for each in note.content["entries"]]
        return night

    @property
    def cost_usd(self) -> float | None:
        costs = [entry.cost_usd for entry in self.entries]
        return None if None in costs else sum(filter(None, costs))

    @property
    def spending(self) -> str:
        return dollars(self.cost_usd) + (
            f" of {dollars(self.budget_usd)}" if self.budget_usd else ""
        )

    @property
    def has_failure(self) -> bool:
        return bool(self.problems) or any(entry.status == "FAILED" for entry in self.entries)
