"""Checks a criterion that a user's module or a plug-in declares."""

import json
from collections.abc import Iterable, Iterator

from accelbench.metrics.model import Criterion, Metric

_NAMES = "a list of names"
_FORMS = {
    **dict.fromkeys(("parts", "conditions", "columns", "headings", "projection", "rivals"), _NAMES),
    "apart": "a list, as in [Apart(label, value, title, why)], all of them text",
    "chart": "as in Chart(label, Axis(metric, title), [Axis(metric, title)])",
}


def problems(criterion: Criterion, declared: Iterable[Metric]) -> Iterator[str]:
    """A field of another type would not come back from the label that carries the ranking."""
    import msgspec

    where = f"of '{criterion.metric}'"
    carried = {}
    for field, kind in Criterion.__annotations__.items():
        try:
            carried[field] = msgspec.json.decode(json.dumps(getattr(criterion, field)), type=kind)
        except (msgspec.MsgspecError, TypeError):
            form = _FORMS.get(field, "True or False" if kind is bool else "text")
            yield f"in RANKING, the {field} {where} must be {form}"
            return
    if criterion.by_cost and not criterion.cost:
        yield f"in RANKING, by_cost {where} needs cost, the metric that says what it cost"
    chart = Criterion(**carried).chart
    known = {name for each in declared for name in each.names}
    for name in chart.metrics if chart else ():
        if name not in known:
            yield f"in RANKING, the chart {where} has '{name}', which is not in METRICS"
