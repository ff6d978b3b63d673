"""Which results did the same work, and what to call that work and those who did it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from accelbench.metrics import Apart, Criterion
from accelbench.results.report import names
from accelbench.results.report.summaries import RunSummary

_INPUT_BOUND = Apart(
    "input_bound",
    "True",
    "bound by its input",
    "the accelerators waited for their input, so this is the speed of the host's cores or storage.",
)


class Work(NamedTuple):
    """What the entries of one ranking, or the curves of one chart, have in common."""

    workload: str
    criterion: Criterion
    higher_is_better: bool | None = None
    is_declared: bool = True
    parts: names.Labels = ()
    apart: tuple[Apart, ...] = ()
    conditions: names.Labels = ()

    @classmethod
    def of(cls, run: RunSummary, criterion: Criterion, labels: Mapping[str, str]) -> "Work":
        """`labels` are those of the result."""
        parts, conditions = (
            tuple((key, labels[key]) for key in keys if key in labels)
            for keys in (criterion.parts, criterion.conditions)
        )
        shared = criterion.workload and names.at_scale(criterion.workload, labels)
        workload, apart = shared or run.name.workload, reasons_apart(run, labels)
        return cls(workload, criterion, parts=parts, apart=apart, conditions=conditions)

    @property
    def why_apart(self) -> str:
        return " ".join(f"Ranked apart: {each.why}" for each in self.apart)

    def title(self, every: Collection["Work"], *what: str) -> str:
        """Names only the conditions in which it differs from others of `every`."""
        alike = (each for each in every if each._replace(conditions=self.conditions) == self)
        shared = set.intersection(*(set(each.conditions) for each in alike))
        labels = [*self.parts, *(pair for pair in self.conditions if pair not in shared)]
        apart = (each.title for each in self.apart)
        return ", ".join(filter(None, (self.workload, names.words(labels), *what, *apart)))


def reasons_apart(run: RunSummary, labels: Mapping[str, str]) -> tuple[Apart, ...]:
    declared = dict.fromkeys(each for criterion in run.criteria for each in criterion.apart)
    found = tuple(each for each in declared if labels.get(each.label) == each.value)
    return (_INPUT_BOUND, *found) if is_input_bound(labels) else found


def is_input_bound(labels: Mapping[str, str]) -> bool:
    """A CPU shares its cores with the input, and there is no accelerator to misjudge."""
    return labels.get("input_bound") == "True" and labels.get("device_platform") != "cpu"


def contender(run: RunSummary, criterion: Criterion, labels: Mapping[str, str]) -> str:
    """The machine, the rival, and the options that neither this nor the heading tells."""
    rival = {key: labels[key] for key in criterion.rivals if labels.get(key)}
    told = {*rival, *criterion.parts, *criterion.conditions, *(a.label for a in criterion.apart)}
    options = (
        (key, value)
        for key, value in run.name.differences
        if told.isdisjoint((key, key.removeprefix(f"{run.run.test}_")))
    )
    parts = run.name.machine, " ".join(rival.values()), names.words(options)
    return " · ".join(filter(None, parts))
