"""The flags of `pkb compare`. Their names are common words, which a user's module may take."""

from dataclasses import dataclass

from accelbench.config.options import option


@dataclass(frozen=True)
class CompareFlags:
    """Flags of `pkb compare`."""

    metric: str | None = option(
        None, "The metric to rank, compare or gate by. Default: the benchmark's main ones."
    )
    better: str | None = option(
        None,
        "Which way --metric is better. Default: as its benchmark declares.",
        choices=("higher", "lower"),
    )
    fail_if_worse: float | None = option(
        None,
        "Exits with 3 if a main metric of the second run is worse by more than this percentage. "
        "A single run is compared with the one before it.",
        minimum=0,
    )

    @property
    def higher_is_better(self) -> bool | None:
        return None if self.better is None else self.better == "higher"
