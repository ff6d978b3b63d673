"""A benchmark, with a data set. Its metrics' names and units suggest the wrong directions."""

from dataclasses import dataclass

from accelbench.config.options import option
from accelbench.datasets import staging
from accelbench.datasets.catalogue import DataSet, Download
from accelbench.metrics import HIGHER, LOWER, Criterion, Metric
from accelbench.sample import Sample
from acme_bench import counter

BENCHMARK_NAME = "word_count"
BENCHMARK_CONFIG = """
word_count:
  description: Counts the words of a poem.
  vm_groups:
    default: {vm_spec: *default_dual_core}
"""
METRICS = [
    Metric("reading_time", "seconds", HIGHER, "How long the poem lasts"),
    Metric("misprints", "words/sec", LOWER),
]
RANKING = [[Criterion("reading_time", "seconds", "reading aloud", columns=("misprints",))]]
DATA_SETS = [
    DataSet(
        name="poems",
        title="One short poem",
        folder="poems",
        raw_bytes=100,
        source="Your own copy.",
        licence="None",
        downloads=(Download("poem.txt", None),),
    )
]


@dataclass(frozen=True)
class Options:
    PREFIX = "word_count_"
    pace: float = option(1, "Seconds for each word.", minimum=0)


def DataSets(config):
    return ["poems"]


def Prepare(spec):
    spec.vms[0].Install("counter")
    [spec.poems] = staging.stage(spec.vms, spec.config, "poems").folders


def Run(spec):
    vm = spec.vms[0]
    script = '"$1" < "$2/poem.txt"'
    words, _ = vm.RemoteCommand(["sh", "-c", script, "count", counter.path(vm), spec.poems])
    yield Sample("reading_time", int(words) * spec.options.pace, "seconds")
    yield Sample("misprints", 1 / int(words), "words/sec")


def Cleanup(spec):
    pass
