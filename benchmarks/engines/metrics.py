"""The metrics and the ranking of other makers' training engines."""

from accelbench.benchmarks.training.metrics import LLAMA_ENGINE
from accelbench.metrics import NEITHER, Metric, Table

_LOSS = Table(
    "Other training engines",
    "See [torchtitan and MaxText](llm-engines.md).",
    (Metric("loss", "", NEITHER, "As the engine prints it. The tokens are random"),),
)
ENGINES = LLAMA_ENGINE._replace(tables=(*LLAMA_ENGINE.tables, _LOSS))
