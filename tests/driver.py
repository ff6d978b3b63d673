"""Runs the real command in a scratch folder, and reads what it leaves."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import yaml

from accelbench import metrics
from accelbench.metrics import engine
from accelbench.results.records import from_labels

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-P", "-m", "accelbench"]

_MODULE = '''\
import os, time
from pathlib import Path
from absl import flags
from accelbench import errors
from accelbench.sample import Sample

FLAGS = flags.FLAGS
BENCHMARK_NAME = "{name}"
BENCHMARK_CONFIG = """
{name}:
  description: Made for a test.
  vm_groups:
    default:
      vm_spec: *default_dual_core
      vm_count: null
"""
HERE = Path(__file__).parent

def note(text):
    with open(HERE / "notes", "a") as file:
        print(text, file=file)

def Prepare(spec): note("Prepare")
def Run(spec): note("Run"); return [Sample("answer", 42, "units")]
def Cleanup(spec): note("Cleanup")

'''


def read_json_lines(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_text().splitlines()]


def is_declared(benchmark, name, unit, labels):
    def describes(metric):
        key, _, value = metric.known_by.partition(":")
        is_of_family = key in labels and value in ("", labels[key])
        return unit == metric.unit and (is_of_family if key else name in metric.names)

    tables = (*metrics.of_benchmark(benchmark).tables, *engine.TABLES)
    return any(describes(metric) for table in tables for metric in table.metrics)


def check_declared(samples):
    """Of the shipped benchmarks. A user's own need declare nothing."""
    kinds = {(s["test"], s["metric"], s["unit"]): s["labels"] for s in samples}
    undeclared = [
        kind
        for kind, labels in kinds.items()
        if kind[0] in metrics.shipped() and not is_declared(*kind, labels)
    ]
    assert not undeclared, f"These are not declared, or have another unit: {undeclared}"


class Pkb:
    def __init__(self, folder):
        self.folder = folder
        self.temp_dir = folder / "temp"
        self._started = []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            textwrap.dedent(content) if isinstance(content, str) else yaml.dump(content)
        )
        return path

    def module(self, body="", name="probe"):
        """Writes a benchmark whose functions `body` may replace. Returns the flags that run it."""
        path = self.write(f"{name}.py", _MODULE.format(name=name) + textwrap.dedent(body))
        return [f"--benchmark_modules={path}", f"--benchmarks={name}"]

    def on_hosts(self, *hosts, name="probe"):
        """Returns the flag that puts a benchmark on the given `static_vms`."""
        group = {"static_vms": list(hosts), "vm_count": len(hosts)}
        config = self.write("hosts.yaml", {name: {"vm_groups": {"default": group}}})
        return f"--benchmark_config_file={config}"

    def start(self, *flags, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [*COMMAND, f"--temp_dir={self.temp_dir}", *map(str, flags)],
            **{"cwd": self.folder, "stdin": subprocess.DEVNULL, **streams, **options},
        )
        self._started.append(process)
        return process

    def __call__(self, *flags, status=0, **options):
        return self.finish(self.start(*flags, **options), status)

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=560)
        assert process.returncode == status, f"{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def refusal(self, *flags, **options):
        """The one message for bad input, checked to have come before anything was started."""
        done = self(*flags, status=1, **options)
        assert not self.temp_dir.exists()
        assert not done.stdout
        assert done.stderr.count("error: ") == 1, done.stderr
        return done.stderr

    def stop_all(self):
        for process in self._started:
            if process.poll() is None:
                process.terminate()
                process.communicate()

    @property
    def run_folder(self):
        [folder] = (self.temp_dir / "runs").iterdir()
        return folder

    def samples(self, metric=None):
        path = self.run_folder / "perfkitbenchmarker_results.json"
        rows = read_json_lines(path) if path.exists() else []
        rows = [row | {"labels": from_labels(row["labels"])} for row in rows]
        check_declared(rows)
        return [row for row in rows if metric in (None, row["metric"])]

    def values(self, metric):
        return [sample["value"] for sample in self.samples(metric)]

    def statuses(self):
        return read_json_lines(self.run_folder / "completion_statuses.json")

    def notes(self):
        path = self.folder / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def local_machines(self):
        return list(self.temp_dir.glob("runs/*/*/*.machine"))
