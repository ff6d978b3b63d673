"""MLPerf Inference round by round: its models, their limits, and the figure that is the score.

The facts are those that the submission checker in mlcommons/inference applies to each round.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from accelbench.mlperf import rounds


class Score(NamedTuple):
    metric: str
    unit: str

    @property
    def is_lower_better(self) -> bool:
        return self.unit == "ns"


SAMPLES = Score("samples_per_second", "samples/s")
SCHEDULED = Score("scheduled_samples_per_second", "samples/s")
COMPLETED = Score("completed_samples_per_second", "samples/s")
TOKENS = Score("tokens_per_second", "tokens/s")
STREAMS = Score("samples_per_query", "samples/query")
P90 = Score("latency_p90_ns", "ns")
MEAN = Score("latency_mean_ns", "ns")
EARLY_STOPPING = Score("early_stopping_latency_ns", "ns")

SCORES = {
    "SingleStream": {"0.5": P90, "2.0": EARLY_STOPPING},
    "MultiStream": {"0.5": STREAMS, "2.0": EARLY_STOPPING},
    "Server": {"0.5": SCHEDULED, "4.1": COMPLETED},
    "Offline": {"0.5": SAMPLES},
}
"""For each scenario, the score from a round on. A model may have its own."""

ENDPOINTS_SCORES = {
    "SingleStream": MEAN,
    "MultiStream": MEAN,
    "Server": COMPLETED,
    "Offline": SAMPLES,
}
"""The same, where the load came from MLCommons' endpoints client and not from LoadGen."""

ENDPOINTS_MODELS = (
    "deepseek-r1",
    "gpt-oss-120b",
    "llama3.1-8b",
    "llama3.1-8b-edge",
    "qwen3-vl-235b-a22b",
    "qwen3.6-27b",
    "wan-2.2-t2v-a14b",
)
"""Those whose results may come from that client."""

ROUND_OF_SEED = {
    665484352860916858: "0.5",
    12640797754436136668: "0.7",
    1570999273408051088: "1.0",
    517984244576520566: "1.1",
    15863379492028895792: "2.0",
    4163916728725999944: "2.1",
    17183018601990103738: "3.0",
    520418551913322573: "3.1",
    198141574272810017: "4.0",
    10688027786191513374: "4.1",
    15036839855038426416: "5.0",
    14771362308971278857: "5.1",
    14276810075590677512: "6.0",
    2747215439041700203: "6.1",
}
"""Each round prescribes its own seed for the order of the samples."""


class Bounds(NamedTuple):
    """On the tail of each kind of latency, in milliseconds."""

    latency: float | None = None
    first_token_latency: float | None = None
    time_per_output_token: float | None = None


class Range(NamedTuple):
    least: float = -math.inf
    most: float = math.inf


@dataclass(frozen=True)
class Model:
    name: str
    first_round: str
    last_round: str
    quality: Mapping[str, float] = field(default_factory=dict)
    """The reference's figures, by the names that `accuracy.read` gives them."""
    percents: tuple[float, ...] = (99,)
    """How much of each a result needs. A name such as bert-99.9 chooses, or else the first."""
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """Figures whose limits are the same at every percentage."""
    interactive_quality: Mapping[str, float] | None = None
    bounds: Mapping[str, Bounds] = field(default_factory=dict)
    scores: Mapping[str, Score] = field(default_factory=dict)
    has_least_duration: bool = True

    def later(self, first_round: str, last_round: str, **changes: Any) -> "Model":
        return replace(self, first_round=first_round, last_round=last_round, **changes)


def _server(milliseconds: float) -> dict[str, Bounds]:
    return {"Server": Bounds(milliseconds)}


def _streams(server: float | None, multi_stream: float) -> dict[str, Bounds]:
    return {"Server": Bounds(server), "MultiStream": Bounds(multi_stream)}


def _within_a_tenth(reference: float) -> Range:
    return Range(reference * 0.9, reference * 1.1)


def _rouge(*values: float) -> dict[str, float]:
    return dict(zip(("rouge1", "rouge2", "rougeL", "rougeLsum"), values, strict=False))


_BOTH = (99, 99.9)
_IN_TOKENS = {"Offline": TOKENS, "Server": TOKENS}

_RESNET = Model("resnet", "0.5", "1.1", {"accuracy_percent": 76.46}, bounds=_streams(15, 50))
_SSD_SMALL = Model("ssd-small", "0.5", "0.5", {"mAP_percent": 22}, bounds=_streams(10, 50))
_SSD_LARGE = Model("ssd-large", "0.5", "1.1", {"mAP_percent": 20}, bounds=_streams(100, 66))
_BERT = Model("bert", "0.7", "4.1", {"f1": 90.874}, _BOTH, bounds=_server(130))
_UNET = Model("3d-unet", "0.7", "1.1", {"mean_dice": 0.853}, _BOTH)
_GPTJ = Model(
    "gptj",
    "3.1",
    "4.0",
    _rouge(42.9865, 20.1235, 29.9881),
    _BOTH,
    ranges={"gen_len": Range(4_016_878 * 0.9)},
    bounds=_server(20_000),
)
_LLAMA2 = Model(
    "llama2-70b",
    "4.0",
    "4.0",
    _rouge(44.4312, 22.0352, 28.6162),
    _BOTH,
    ranges={"tokens_per_sample": _within_a_tenth(294.45)},
    bounds={"Server": Bounds(20_000, 2000, 200), "Interactive": Bounds(20_000, 450, 40)},
    scores={"Offline": TOKENS, "Server": COMPLETED},
)
_MIXTRAL = Model(
    "mixtral-8x7b",
    "4.1",
    "4.1",
    _rouge(45.4911, 23.2829, 30.3615) | {"gsm8k": 73.78, "mbxp": 60.12},
    ranges={"tokens_per_sample": _within_a_tenth(145.9)},
    bounds={"Server": Bounds(20_000, 2000, 200)},
    scores=_IN_TOKENS,
)
_QWEN_VL = Model("qwen3-vl-235b-a22b", "6.0", "6.0", {"f1": 0.7903}, bounds=_server(12_000))

MODELS = (
    # Images
    Model("mobilenet", "0.5", "0.5", {"accuracy_percent": 71.68}, (98,), bounds=_streams(10, 50)),
    _RESNET,
    _RESNET.later("2.0", "6.1", bounds=_server(15)),
    _SSD_SMALL,
    _SSD_SMALL.later("0.7", "1.1", bounds=_streams(None, 50)),
    _SSD_SMALL.later("2.0", "2.0", bounds={}),
    _SSD_LARGE,
    _SSD_LARGE.later("2.0", "2.0", bounds=_server(100)),
    Model("retinanet", "2.1", "6.0", {"mAP_percent": 37.55}, bounds=_server(100)),
    Model("yolo", "6.0", "6.1", {"mAP_percent": 53.4}, (99, 95)),
    Model("pointpainting", "5.0", "6.0", {"mAP": 0.5425}, (99.9,)),
    _UNET,
    _UNET.later("2.0", "2.0", quality={"mean_dice": 0.86331}),
    _UNET.later("2.1", "6.1", quality={"mean_dice": 0.8617}),
    Model(
        "stable-diffusion-xl",
        "4.0",
        "6.1",
        ranges={
            "CLIP_SCORE": Range(31.68631873, 31.81331801),
            "FID_SCORE": Range(23.01085758, 23.95007626),
        },
        bounds=_server(20_000),
    ),
    Model("wan-2.2-t2v-a14b", "6.0", "6.1", {"vbench_score": 70.48}),
    _QWEN_VL,
    _QWEN_VL.later(
        "6.1",
        "6.1",
        interactive_quality={"f1": 0.7878},
        bounds={"Server": Bounds(12_000), "Interactive": Bounds(1500)},
    ),
    # Speech
    Model("rnnt", "0.7", "4.0", {"accuracy_percent": 92.548}, bounds=_server(1000)),
    Model("whisper", "5.1", "6.1", {"accuracy_percent": 97.9329}, scores={"Offline": TOKENS}),
    # Recommendation and graphs
    Model("dlrm", "0.7", "3.0", {"auc_percent": 80.25}, _BOTH, bounds=_server(30)),
    Model("dlrm-v2", "3.1", "5.1", {"auc_percent": 80.31}, _BOTH, bounds=_server(60)),
    Model(
        "dlrm-v3",
        "6.0",
        "6.1",
        {"lifetime_ne": 0.86687, "lifetime_accuracy": 0.69651, "lifetime_gauc": 0.78663},
        (99.9,),
        bounds=_server(60_000),
    ),
    Model("rgat", "5.0", "6.1", {"accuracy": 0.7286}),
    # Language
    Model("gnmt", "0.5", "0.5", {"bleu": 23.9}),
    _BERT,
    _BERT.later("5.0", "6.1", bounds={}),
    _GPTJ,
    _GPTJ.later("4.1", "5.0", scores=_IN_TOKENS),
    _GPTJ.later("3.1", "3.1", name="gpt3"),
    _LLAMA2,
    _LLAMA2.later("4.1", "6.0", scores=_IN_TOKENS),
    _LLAMA2.later("6.1", "6.1", scores=_IN_TOKENS, percents=(99.9,)),
    _MIXTRAL,
    _MIXTRAL.later(
        "5.0",
        "6.0",
        quality=_rouge(45.5989, 23.3526, 30.4608) | {"gsm8k": 73.66, "mbxp": 60.16},
        ranges={"tokens_per_sample": Range(144.84 * 0.9, 145.9 * 1.1)},
    ),
    Model(
        "llama3.1-405b",
        "5.0",
        "6.0",
        {"rougeL": 21.6666, "exact_match": 90.1335},
        ranges={"tokens_per_sample": _within_a_tenth(684.68)},
        bounds={"Server": Bounds(60_000, 6000, 175), "Interactive": Bounds(60_000, 4500, 80)},
        scores=_IN_TOKENS,
    ),
    Model(
        "llama3.1-8b",
        "5.1",
        "6.1",
        _rouge(38.7792, 15.9075, 24.4957, 35.793),
        ranges={"gen_len": _within_a_tenth(8_167_644)},
        bounds={"Server": Bounds(20_000, 2000, 100), "Interactive": Bounds(20_000, 500, 30)},
        scores=_IN_TOKENS,
    ),
    Model(
        "llama3.1-8b-edge",
        "5.1",
        "6.1",
        _rouge(39.06, 16.1147, 24.6375, 36.124),
        ranges={"gen_len": _within_a_tenth(3_051_113)},
        scores={"Offline": TOKENS, "SingleStream": P90},
    ),
    Model(
        "deepseek-r1",
        "5.1",
        "6.1",
        {"exact_match": 81.3582},
        ranges={"tokens_per_sample": _within_a_tenth(3886.2274)},
        bounds={"Server": Bounds(60_000, 2000, 80), "Interactive": Bounds(60_000, 1500, 15)},
        scores=_IN_TOKENS,
    ),
    Model(
        "gpt-oss-120b",
        "6.0",
        "6.1",
        {"exact_match": 83.13},
        ranges={"tokens_per_sample": Range(most=9999 * 1.1)},
        bounds={"Server": Bounds(60_000, 3000, 80), "Interactive": Bounds(60_000, 2000, 15)},
        scores=_IN_TOKENS,
    ),
    Model("qwen3.6-27b", "6.1", "6.1", {"mAP_percent": 86.23}),
    Model(
        "e2e-rag-qna",
        "6.1",
        "6.1",
        ranges={"accuracy_percent": Range(33.95)},
        has_least_duration=False,
    ),
    Model(
        "e2e-rag-db", "6.1", "6.1", ranges={"accuracy_percent": Range(98)}, has_least_duration=False
    ),
)
"""A model has a row for each stretch of rounds in which its rules stayed the same."""

_OTHER_SPELLINGS = {
    "resnet50": "resnet",
    "ssd-mobilenet": "ssd-small",
    "ssd-resnet34": "ssd-large",
    "llama3_1-405b": "llama3.1-405b",
    "llama3_1-8b": "llama3.1-8b",
    "llama3_1-8b-edge": "llama3.1-8b-edge",
}
_SPELLINGS = sorted({*(model.name for model in MODELS), *_OTHER_SPELLINGS}, key=len, reverse=True)
_NAME = re.compile(
    rf"(?<![a-z0-9])(?P<model>{'|'.join(map(re.escape, _SPELLINGS))})"
    r"(?:-interactive(?=-9))?(?:-(?P<percent>99\.9|99|95))?(?![a-z0-9])"
)


class Benchmark(NamedTuple):
    """A model at one level of accuracy, such as bert-99.9."""

    name: str
    rows: tuple[Model, ...]
    percent: float | None

    @property
    def rounds(self) -> list[str]:
        stretches = ((row.first_round, row.last_round) for row in self.rows)
        return [name for ends in stretches for name in rounds.between("inference", *ends)]

    def rules(self, round_name: str | None = None) -> Model:
        """For a round that does not have it, those of the nearest that does. Default: the last."""
        later = (row for row in self.rows if round_name and round_name <= row.last_round)
        model = next(later, self.rows[-1])
        return replace(model, percents=(self.percent,)) if self.percent else model


def benchmark_in(names: Iterable[str]) -> Benchmark | None:
    """From the first of the names, such as those of folders, that holds a model's."""
    if not (match := next(filter(None, (_NAME.search(name.lower()) for name in names)), None)):
        return None
    name = _OTHER_SPELLINGS.get(match["model"], match["model"])
    rows = tuple(model for model in MODELS if model.name == name)
    percent = float(match["percent"] or 0)
    if having := tuple(model for model in rows if percent in model.percents):
        return Benchmark(match[0], having, percent)
    return Benchmark(match[0], rows, None)


def score_of(scenario: str, round_name: str) -> Score:
    """For a model that has none of its own."""
    return [score for first, score in SCORES[scenario].items() if first <= round_name][-1]


def least_seconds(round_name: str) -> int:
    return 60 if round_name < "1.0" else 600


def server_bound_ms(model: str) -> float | None:
    """Of the last round that had the model in Server."""
    rows = benchmark.rows if (benchmark := benchmark_in([model])) else ()
    bounds = (row.bounds.get("Server", Bounds()).latency for row in reversed(rows))
    return next(filter(None, bounds), None)
