"""The metrics of training, and of cubes."""

from accelbench.metrics.model import HIGHER, LOWER, NEITHER, Metric, Table

_MLPERF = ("mlperf", "mlperf_multiworkers")
_FIXED_LENGTH = ("resnet", "mnist", "tensor2tensor")

_RESULTS = Table(
    "MLPerf Training",
    (*_MLPERF, "mlcube"),
    "A run that misses its target has none of the first five, but for `speed` at "
    "`--scale=short`. See [Training](training.md).",
    (
        Metric(
            "score", "minutes", LOWER, "Of a complete set, by [MLPerf's rules](scoring.md#training)"
        ),
        Metric(
            "time_to_train",
            "seconds",
            LOWER,
            "`run_start` to `run_stop`. Compiling is outside it, and reading the data inside",
        ),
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
            "0 to 1, for each evaluation. The last has the label `final:True`",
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
    (*_MLPERF, *_FIXED_LENGTH),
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
_SCALING = Table(
    "Scaling",
    ("mlperf_multiworkers",),
    "For each run of a matrix of [sizes](training.md#several-machines) but the smallest.",
    (
        Metric("speedup", "x", HIGHER, "Over the same run on the fewest machines"),
        Metric("scaling_efficiency", "%", HIGHER, "The speedup, over the ratio of the sizes"),
    ),
)
_EPOCHS = Table(
    "Training for a set length",
    _FIXED_LENGTH,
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
)
_PNETCDF = Table(
    "MNIST through PnetCDF",
    ("pnetcdf_mnist",),
    "For each epoch, over all ranks. The last loss and accuracy have the label `final:True`. See "
    "[PnetCDF](pnetcdf.md).",
    (
        Metric("Accuracy", "%", HIGHER, "On the test images"),
        Metric(
            "{Loss|Eval Loss}",
            "",
            LOWER,
            "The mean cross-entropy of the training images, and of the test images",
        ),
        Metric(
            "Examples Per Second",
            "examples/sec",
            HIGHER,
            "Of training, with its reading and without testing",
        ),
        Metric(
            "Read Rate",
            "MiB/s",
            HIGHER,
            "The bytes that training read, over the seconds that the slowest rank spent reading",
        ),
    ),
    varying=("correct", "epoch_learning_rate"),
)
_CUBES = Table(
    "MLCube",
    ("mlcube",),
    "Beside those of [MLPerf Training](#mlperf-training). See [MLCube](mlcube.md).",
    (
        Metric(
            "task_time",
            "seconds",
            LOWER,
            "Of each task, by the machine's clock, with the container's start and removal",
        ),
        Metric("throughput", "samples/s", HIGHER, "A valid result of LoadGen or DLIO"),
        Metric("throughput", "tokens/s", HIGHER, "The same, of a language model"),
        Metric("throughput", "samples/query", HIGHER, "The same, of MultiStream before round 2.0"),
        Metric("latency", "ns", LOWER, "A valid result of SingleStream or MultiStream"),
    ),
    varying=("converged", "comparable", "not_comparable_reason", "log"),
)

TABLES = (_RESULTS, _PERFORMANCE, _SCALING, _EPOCHS, _PNETCDF, _CUBES)
