"""Reads the report of an inference accuracy run, and holds its figures to a model's limits."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelbench.mlperf import text
from accelbench.mlperf.inference_rules import Model, Range
from accelbench.mlperf.loadgen import NUMBER

_FIGURES = {
    "accuracy_percent": rf"(?:\baccuracy={NUMBER}%|^Accuracy: *{NUMBER})",
    "accuracy": rf"^accuracy *[=:] *{NUMBER}(?!%)",
    "mAP_percent": rf"\bmAP= *{NUMBER}%",
    "mAP": rf"(?:\bmAP=|'Total':) *{NUMBER}(?!%)",
    "auc_percent": rf"\bAUC={NUMBER}",
    "mean_dice": rf"\bAccuracy: *mean *= *{NUMBER}",
    "bleu": rf"\bBLEU: *{NUMBER}",
    **{
        f"lifetime_{name}": rf"\bmetric/lifetime_{name}/rating: *{NUMBER}"
        for name in ("ne", "accuracy", "gauc")
    },
}
_IN_DICT = re.compile(
    rf"""["'](\w+)["']: *(?:np\.\w+\()?["']?{NUMBER}["')]*(?:\s*[,}}]| *$)""", re.MULTILINE
)


def read(path: Path) -> dict[str, float]:
    """Each model's script prints in its own way."""
    content = text.read(path)
    found = {name: float(value) for name, value in _IN_DICT.findall(content)[-100:]}
    for name, pattern in _FIGURES.items():
        for match in re.finditer(pattern, content, re.MULTILINE):
            found[name] = float(match[match.lastindex or 0])
    if not found:
        raise text.Unreadable(text.why_foreign(path, "accuracy figure"))
    return found


def limits(model: Model, *, is_interactive: bool = False) -> dict[str, Range]:
    quality = (is_interactive and model.interactive_quality) or model.quality
    share = model.percents[0] / 100
    return {**{name: Range(value * share) for name, value in quality.items()}, **model.ranges}


def breaches(
    model: Model, found: Mapping[str, float], *, is_interactive: bool = False
) -> Iterator[str]:
    """Where the figures are outside the model's limits."""
    for name, (least, most) in limits(model, is_interactive=is_interactive).items():
        if (value := _figure(found, name)) is None:
            continue
        if value < least and not math.isclose(value, least):
            share = f", {model.percents[0]:g}% of the reference's" if name in model.quality else ""
            yield f"{name} is {value:.8g}, under {least:.8g}{share}."
        elif value > most and not math.isclose(value, most):
            yield f"{name} is {value:.8g}, over the limit of {most:.8g}."


def omissions(model: Model, found: Mapping[str, float]) -> Iterator[str]:
    """A figure that has only an upper limit need not be reported."""
    needed = (name for name, limit in limits(model).items() if limit.least > -math.inf)
    if missing := [name for name in needed if _figure(found, name) is None]:
        yield f"The accuracy report has no {', '.join(missing)}, by which {model.name} is judged."


def _figure(found: Mapping[str, float], name: str) -> float | None:
    """Submitters' scripts differ in whether they print a percent sign, and in what it means."""
    if name in found or name.endswith("_percent"):
        return found.get(name, found.get(name.removesuffix("_percent")))
    percent = found.get(f"{name}_percent")
    return percent / 100 if percent and percent > 1 else percent
