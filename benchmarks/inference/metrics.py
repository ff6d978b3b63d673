"""The metrics and ranking of inference."""

from accelbench.metrics import HIGHER, LOWER, NEITHER, Criterion, Declarations, Metric, Table

_RESULTS = Table(
    "MLPerf Inference",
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
    varying=("mlperf_inference_cpu_tvm_pip_install",),  # A label of accelbench 0.1.0.
)
_STEPS = Table(
    "Steps of inference",
    "A step that was skipped has the label `cached:True`.",
    (
        Metric(
            "{download_model|download_data|preprocess|build_engine}_time",
            "seconds",
            LOWER,
            "Of each step before the test",
        ),
        Metric(
            "run_time", "seconds", LOWER, "Of our own harness's test, with calibration and trials"
        ),
    ),
)

_SERVED = (
    *("model", "mlperf_implementation", "mlperf_inference_onnx", "mlperf_inference_dimensions"),
    *("mlperf_inference_latency", "synthetic_data"),
)
_CRITERIA = (
    Criterion.of_rate("throughput", "samples per second", "samples"),
    Criterion.of_rate("throughput", "tokens per second", "tokens"),
    Criterion("latency", "ms", "latency", best_word="fastest"),
    Criterion("streams", "samples per query", "streams"),
    *(Criterion(name, "%", name) for name in ("accuracy", "mAP", "auc")),
)
_RANKING = [[each._replace(parts=("scenario",), conditions=_SERVED) for each in _CRITERIA]]

INFERENCE = Declarations((_RESULTS, _STEPS), _RANKING)
