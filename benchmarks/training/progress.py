"""Shows how far our training workload has come, from its log."""

from collections.abc import Iterator

from accelbench import progress
from accelbench.mlperf import log


class Progress:
    def __init__(self) -> None:
        self._latest: dict[str, float] = {}
        self._done = 0
        self._in_blocks = False
        """Such a log has a loss for its accuracy and its target."""

    def read(self, line: str) -> None:
        if not (event := log.parse_line(line)):
            return
        if (value := log.number(event.value)) is not None:
            self._latest[event.key] = value
        if event.key == "block_start":
            self._in_blocks = True
        elif event.key == "max_epochs":
            self._show("compiling")
        elif event.key == "tracked_stats":
            self._done += 1
            self._latest["rate"] = event.value["throughput"]
        if event.key in ("tracked_stats", "eval_accuracy"):
            self._show(", ".join(self._facts()))

    def _show(self, note: str) -> None:
        progress.report("training", self._done, self._latest["max_epochs"], note)

    def _facts(self) -> Iterator[str]:
        yield "blocks" if self._in_blocks else "epochs"
        if rate := self._latest.get("rate"):
            yield f"{rate:,.{0 if rate >= 100 else 1}f} samples/sec"
        quality, form = ("loss", ".3f") if self._in_blocks else ("accuracy", ".1%")
        for name, key in ((quality, "eval_accuracy"), ("target", "eval_target")):
            if key in self._latest:
                yield f"{name} {self._latest[key]:{form}}"
