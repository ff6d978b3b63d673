"""Prints docs/metrics.md."""

from collections.abc import Iterator

from accelbench import metrics
from accelbench.metrics import HIGHER, LOWER, NEITHER, Table, engine

_HEAD = """\
# Metrics

`make docs` writes this page from the benchmarks' declarations. A metric with no better side raises
no [alert](regressions.md). [Results](results.md) describes the files and the labels."""
_BETTER = {HIGHER: "Higher", LOWER: "Lower", NEITHER: ""}


def page() -> str:
    givers: dict[Table, list[str]] = {}
    for name, declared in metrics.shipped().items():
        for table in declared.tables:
            givers.setdefault(table, []).append(name)
    givers |= {table: [] for table in engine.TABLES}
    return "\n\n".join([_HEAD, *("\n".join(_section(*each)) for each in givers.items())])


def _section(table: Table, benchmarks: list[str]) -> Iterator[str]:
    sources = f"From {_listed(benchmarks)}.\n" if benchmarks else ""
    yield f"## {table.title}\n\n{sources}{table.about}\n"
    yield "| Metric | Unit | Better | Meaning |\n|---|---|---|---|"
    for each in table.metrics:
        better = "By its name" if each.known_by else _BETTER[each.higher_is_better]
        yield f"| {_listed(each.names) or each.name} | {each.unit} | {better} | {each.meaning} |"


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(page())
