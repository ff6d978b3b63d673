"""Which implementation trains a model. Refusals advise from here, so none leads to another."""

from accelbench.benchmarks.vendors import description
from accelbench.config.specs import RunSpec
from accelbench.mlperf import rules

OUR_MODELS = ("resnet", "unet3d", "llama31_8b")


def way_out(config: RunSpec) -> str:
    model = rules.canonical(config.options.benchmark)
    if model in OUR_MODELS:
        return f"Use --mlperf_implementation=ours --mlperf_benchmark={model}."
    own = "describe a submission in a YAML file, and give that as --mlperf_implementation"
    submissions = description.read(description.locate("nvidia"))
    if not any(each.benchmark == model for each in submissions):
        return f"No shipped implementation has that model. To run it, {own}."
    if config.tpu_groups:
        return (
            f"No shipped implementation trains {model} on a TPU. Use a machine with GPUs and "
            f"--mlperf_implementation=nvidia, or {own}."
        )
    return "Use --mlperf_implementation=nvidia."
