"""The metrics of inference."""

from accelbench.metrics.model import HIGHER, LOWER, NEITHER, Metric, Table

_BOTH = ("mlperf_inference", "mlperf_inference_cpu")

_RESULTS = Table(
    "MLPerf Inference",
    _BOTH,
    "An INVALID run fails with LoadGen's reason, and has no throughput or latency. See "
    "[Inference](inference.md).",
    (
        Metric("valid", "", HIGHER, "LoadGen's verdict: 1 or 0"),
        Metric("throughput", "samples per second", HIGHER, "The result of Offline and Server"),
        Metric("throughput", "tokens per second", HIGHER, "The same, of a language model"),
        Metric("latency", "ms", LOWER, "The result of SingleStream and MultiStream"),
        Metric(
            "streams", "samples per query", HIGHER, "The result of MultiStream before round 2.0"
        ),
        Metric("latency_{min|mean|p50|p90|p99|max}", "ms", LOWER, "Of queries. Not for Offline"),
        Metric(
            "{accuracy|mAP|auc}",
            "%",
            HIGHER,
            "In accuracy mode: the one that the model is judged by",
        ),
        Metric(
            "{f1|mean_dice|rouge1|rouge2|rougeL}",
            "",
            HIGHER,
            "In accuracy mode, from NVIDIA's harness: those that the model is judged by",
        ),
        Metric(
            "Any other figure of an accuracy report",
            "",
            NEITHER,
            "From NVIDIA's harness, such as `exact_match` or `CLIP_SCORE`",
            known_by="mlperf_inference_mode:accuracy",
        ),
    ),
)
_STEPS = Table(
    "Steps of inference",
    _BOTH,
    "A step that was skipped has the label `cached:True`.",
    (
        Metric(
            "{download_model|download_data|preprocess|build_engine}_time",
            "seconds",
            LOWER,
            "Of each step before the test",
        ),
        Metric(
            "{build_image|build}_time",
            "seconds",
            LOWER,
            "Of the [steps](inference-nvidia.md#steps) that build NVIDIA's harness",
        ),
        Metric(
            "run_time", "seconds", LOWER, "Of our own harness's test, with calibration and trials"
        ),
    ),
)

TABLES = (_RESULTS, _STEPS)
