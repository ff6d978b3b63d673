"""Short names for set-ups. Of a hundred labels, they show only those that tell two apart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from accelbench.results.history.labels import hardware, is_equipment, machine
from accelbench.results.history.model import Series

_CAVEATS = {"cpu_stand_in": "CPU stand-in", "partial_data": "partial data"}
"""Such a run must not be taken for, or ranked against, the real thing."""
_SIZES = ("depth", "hparams_set")
Labels = tuple[tuple[str, str], ...]


class Name(NamedTuple):
    workload: str
    machine: str
    differences: Labels = ()
    """The labels that tell it from another."""

    @property
    def options(self) -> str:
        return words(self.differences)

    @property
    def setup(self) -> str:
        return " · ".join(filter(None, (self.machine, self.options)))

    def __str__(self) -> str:
        return " · ".join(filter(None, (self.workload, self.setup)))


class Subject(NamedTuple):
    test: str
    labels: Mapping[str, str]
    kind: object = None
    """Two of different kinds, such as metrics, may have the same name."""


def of(subjects: Sequence[Subject], *, with_options: bool = False) -> list[Name]:
    """`with_options` adds the benchmark's own options that differ from one machine to another."""
    names = [Name(_workload(each), machine(each.labels)) for each in subjects]
    groups: dict[object, list[Mapping[str, str]]] = defaultdict(list)
    for name, each in zip(names, subjects, strict=True):
        groups[name, each.kind].append(each.labels)
        groups[name.workload].append(each.labels)
    needed = cache(lambda name, kind: _distinguishing_keys(groups[name, kind]))
    differing = cache(lambda workload: sorted(_differing_keys(groups[workload])))
    found = []
    for name, (test, labels, kind) in zip(names, subjects, strict=True):
        own = (
            [k for k in differing(name.workload) if k.startswith(f"{test}_")]
            if with_options
            else []
        )
        shown = {key: labels[key] for key in (*needed(name, kind), *own) if key in labels}
        found.append(name._replace(differences=_said_once(test, shown)))
    return found


def with_all_differences(setups: Sequence[tuple[str, Series]]) -> list[str]:
    """For each machine and series: the machine, and every label in which any two differ.

    Hardware is named only if it differs under one machine's name.
    """
    by_machine = defaultdict(list)
    for name, series in setups:
        by_machine[name].append(series.labels)
    every = [series.labels for _, series in setups]
    of_machine = {k for each in every for k in each if is_equipment(k) or k in hardware(each)}
    keys = _differing_keys(every) - of_machine
    keys = keys.union(*map(_differing_keys, by_machine.values()))
    has_several = len({series.test for _, series in setups}) > 1
    texts = []
    for name, series in setups:
        shown = {key: value for key, value in sorted(series.labels.items()) if key in keys}
        options = words(_said_once(series.test, shown))
        texts.append(" · ".join(filter(None, (series.test if has_several else "", name, options))))
    return texts


def words(labels: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{key}={value}" for key, value in labels)


def caveats(labels: Mapping[str, str]) -> list[str]:
    """The label `partial_model` says which part ran, as two parts do not compare either."""
    flagged = (text for key, text in _CAVEATS.items() if labels.get(key) == "True")
    return list(filter(None, (*flagged, labels.get("partial_model"))))


def at_scale(workload: str, labels: Mapping[str, str]) -> str:
    kind = ", ".join(filter(None, (labels.get("scale"), *caveats(labels))))
    return f"{workload} ({kind})" if kind else workload


def _said_once(test: str, labels: Mapping[str, str]) -> Labels:
    """Without the options that another label repeats."""
    repeated = {(f"{test}_{key}", value) for key, value in labels.items()}
    return tuple(pair for pair in labels.items() if pair not in repeated)


def _differing_keys(every: Sequence[Mapping[str, str]]) -> set[str]:
    keys = {key for labels in every for key in labels}
    return {key for key in keys if len({labels.get(key) for labels in every}) > 1}


def _workload(subject: Subject) -> str:
    test, labels, _ = subject
    keys = (f"{test}_benchmark", "mlperf_benchmark", f"{test}_workload", f"{test}_model", "model")
    model = next((labels[key] for key in keys if labels.get(key)), "")
    sizes = (labels.get(f"{test}_{key}") or labels.get(key) for key in _SIZES)
    model = " ".join(filter(None, (model, *sizes)))
    return at_scale(" ".join(filter(None, (test, model))), labels)


def _distinguishing_keys(group: Sequence[Mapping[str, str]]) -> list[str]:
    """Each splits the group further than those before it."""
    keys: list[str] = []
    told: list[tuple[str | None, ...]] = [()] * len(group)
    for key in sorted({key for labels in group for key in labels}) if len(group) > 1 else ():
        finer = [(*so_far, labels.get(key)) for so_far, labels in zip(told, group, strict=True)]
        if len({*finer}) > len({*told}):
            keys.append(key)
            told = finer
    return keys
