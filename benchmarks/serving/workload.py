"""What a run asks of the server, once the defaults are filled in."""

from dataclasses import dataclass

from accelbench.benchmarks.serving.lengths import Lengths, Limits


@dataclass(frozen=True)
class Workload:
    scale: str
    lengths: Lengths
    """With prompts from a file or a data set, upper bounds."""
    concurrencies: tuple[int, ...]
    """Ascending. Empty in a scenario of LoadGen's."""
    limits: Limits
    streams: int
    """The most requests that the server should work on at once."""

    @property
    def context(self) -> int:
        """Tokens of the longest request, with room for a chat template and the known answers."""
        return max(self.lengths.input_tokens + self.lengths.output_tokens + 128, 256)
