"""The metrics and rankings of training."""

from collections.abc import Mapping

from accelbench.metrics import HIGHER, LOWER, NEITHER, Criterion, Declarations, Metric, Table

_WITH_A_LOSS = (
    *("rnnt", "gpt3", "llama2_70b_lora", "llama31_405b", "llama31_8b", "flux1", "gpt_oss_20b"),
    *("deepseekv3_671b", "cosmoflow", "oc20"),
)
"""The models whose target in `mlperf.rules` is an upper bound."""


def _is_a_loss(labels: Mapping[str, str]) -> bool:
    model = labels.get("mlperf_benchmark") or labels.get("model", "")
    is_fid = labels.get("metric") == "FID"  # One of Stable Diffusion's two.
    return is_fid or model.strip().lower().replace("-", "_") in _WITH_A_LOSS


_TIME_TO_TRAIN = Metric(
    "time_to_train",
    "seconds",
    LOWER,
    "`run_start` to `run_stop`. Compiling is outside it, and reading the data inside",
    is_finished_result=True,
)
RESULTS = Table(
    "MLPerf Training",
    "A run that misses its target has none of the first five, but for `speed` at "
    "`--scale=short`. See [Training](training.md).",
    (
        Metric(
            "score", "minutes", LOWER, "Of a complete set, by [MLPerf's rules](scoring.md#training)"
        ),
        _TIME_TO_TRAIN,
        Metric("Time", "seconds", LOWER, "`init_start` to `run_stop`"),
        Metric(
            "speed",
            "samples/sec",
            HIGHER,
            "The median over epochs or blocks, without evaluation",
        ),
        Metric(
            "compliant",
            "",
            HIGHER,
            "1 if MLCommons' checker accepts the log under the labelled `ruleset` and "
            "`division`, else 0. It checks the log's form, not that the result is comparable",
        ),
        Metric(
            "eval_accuracy",
            "",
            HIGHER,
            "0 to 1, for each evaluation. The last has the label `final:True`. Where the target "
            "is a loss or an error rate, as for Llama, it is that, and lower is better",
            is_reversed=_is_a_loss,
        ),
        Metric(
            "Any other key of the log",
            "",
            NEITHER,
            "Each numeric event with its real value: at most 100 of a key, of at most 200 keys",
            known_by="event_type",
        ),
    ),
    varying=("converged_runs", "scaling_factor", "samples_count", "step_num"),
)
_PERFORMANCE = Table(
    "Training performance",
    "Of our own models, without evaluation and the first ten steps. Vendors' code gives none.",
    (
        Metric("throughput", "samples/sec", HIGHER, "Of all devices together"),
        Metric(
            "step_time_{p50|p90|p99}",
            "ms",
            LOWER,
            "Between the ends of steps, as the first host sees them",
        ),
        Metric(
            "compile_time",
            "seconds",
            LOWER,
            "Less once the machine's compilation cache is warm. Runs on several hosts use none",
        ),
        Metric(
            "input_wait",
            "%",
            LOWER,
            "Of the time, the devices of the worst host had no batch. Above 5% the run warns, "
            "and has the label `input_bound`",
        ),
        Metric(
            "model_flop_utilization",
            "%",
            HIGHER,
            "Three times the forward pass's products, over the chip's dense bfloat16 peak, "
            "where that is known",
        ),
        Metric(
            "peak_device_memory",
            "GiB",
            NEITHER,
            "The most that JAX held at once on the fullest device, compiling included. A CPU "
            "gives none",
        ),
    ),
)
TOKENS = Table(
    "Language models",
    "Of Llama, by any engine. Labels give the `engine`, `precision`, `layers` and "
    "`sequence_length`. See [LLM training](llm-training.md#results).",
    (
        Metric("tokens_per_second", "tokens/sec", HIGHER, "Of all devices, without evaluation"),
        Metric(
            "tokens_per_second_per_chip",
            "tokens/sec",
            HIGHER,
            "The same, over the label `chips`. Without accelerators, a host counts as one",
        ),
        Metric(
            "model_flop_utilization",
            "%",
            HIGHER,
            "The work by the labelled `flop_formula`, over `peak_tflops`: one chip's dense peak "
            "in the run's precision, where that is known",
        ),
        Metric(
            "cost_per_million_tokens",
            "USD",
            LOWER,
            "At that speed and the machines' hourly price, where that is known",
        ),
        Metric(
            "projected_time_to_train{_low||_high}",
            "seconds",
            LOWER,
            "From a `short` run of the whole model: an `estimate` for one run to MLPerf's target, "
            "by the reference's quickest run, the mean of its runs, and its slowest",
        ),
        Metric("projected_cost_to_train{_low||_high}", "USD", LOWER, "The price of those times"),
    ),
    naming=("layers",),
)
_SCALING = Table(
    "Scaling",
    "For each run of a matrix of [sizes](training.md#several-machines) but the smallest.",
    (
        Metric("speedup", "x", HIGHER, "Over the same run on the fewest machines"),
        Metric("scaling_efficiency", "%", HIGHER, "The speedup, over the ratio of the sizes"),
    ),
)
_EPOCHS = Table(
    "Training for a set length",
    "PKB's metrics, for each epoch, block or evaluation. The last loss and accuracy have the label "
    "`final:True`.",
    (
        Metric("Examples Per Second", "examples/sec", HIGHER, "Of training"),
        Metric("Global Steps Per Second", "global_steps/sec", HIGHER, "The same, in batches"),
        Metric(
            "{Loss|Eval Loss}",
            "",
            LOWER,
            "The mean over the training steps, and over an evaluation",
        ),
        Metric("Accuracy", "%", HIGHER, "Of images in `mnist`, and of tokens in `tensor2tensor`"),
        Metric("Top 1 Accuracy", "%", HIGHER, "Of images in `resnet`"),
        Metric("Top 5 Accuracy", "%", HIGHER, "In `resnet` and `tensor2tensor`"),
        Metric(
            "Accuracy Per Sequence",
            "%",
            HIGHER,
            "Of sentences with every token right, in `tensor2tensor`",
        ),
        Metric(
            "Negative Log Perplexity",
            "perplexity",
            HIGHER,
            "`Eval Loss` with a minus sign, in `tensor2tensor`",
        ),
        Metric("BLEU", "", HIGHER, "sacreBLEU of greedy translations, in `tensor2tensor`"),
        Metric("parameter_count", "", NEITHER, "The model's size, once for each run"),
    ),
    varying=("resnet_data_format", "resnet_skip_host_call"),  # Labels of accelbench 0.1.0.
)

_TRAINED_ON = ("synthetic_data", "mlperf_unet3d_patch_size")
BY_TIME = Criterion(
    "time_to_train",
    "seconds",
    "to its target",
    conditions=_TRAINED_ON,
    cost="cost_per_converged_result",
    best_word="fastest",
)
BY_SPEED = Criterion.of_rate("speed", "samples/sec", "samples", *_TRAINED_ON)
BY_EXAMPLES = Criterion.of_rate("Examples Per Second", "examples/sec", "examples", "synthetic_data")
BY_TOKENS = Criterion.of_rate(
    "tokens_per_second", "tokens/sec", "tokens", "parameters", "sequence_length"
)._replace(
    parts=("layers",),
    columns=("tokens_per_second_per_chip", "model_flop_utilization"),
    headings=("per chip", "% of peak"),
    projection=("projected_time_to_train_low", "projected_time_to_train_high"),
    workload="llama31_8b",
    rivals=("engine", "precision"),
)
_RANKING = [[BY_TIME], [BY_SPEED]]


def correct_short_runs(metric: str, labels: dict[str, str]) -> None:
    """accelbench 0.1.0 held a short run to a target, and so set its speed aside."""
    if labels.get("scale") == "short":
        labels.pop("converged", None)
        if metric == "speed":
            labels["main_metric"] = "True"


MLPERF = Declarations(
    (RESULTS, _PERFORMANCE, TOKENS), [[BY_TIME, BY_TOKENS], [BY_SPEED]], correct_short_runs
)
MULTIWORKERS = MLPERF._replace(tables=(*MLPERF.tables, _SCALING))
LLAMA_ENGINE = Declarations((TOKENS,), [[BY_TOKENS]])
"""For a benchmark whose samples are those of `llama.rates`, with `tokens_per_second` as main."""
FIXED_LENGTH = Declarations((_PERFORMANCE, _EPOCHS), [[BY_EXAMPLES]])
UNDECLARED = Declarations((Table("", "", (_TIME_TO_TRAIN,)),), _RANKING)
"""A module that declares nothing is ranked and costed if it names its results as training does."""
