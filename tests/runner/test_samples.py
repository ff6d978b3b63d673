"""What reaches the results files."""

import csv
import json
import os
import uuid

import pytest

import accelbench
from tests.driver import read_json_lines

pytestmark = pytest.mark.slow

LOCAL = "--cloud=Local"


def test_a_row_has_pkb_fields_and_says_what_ran_where(pkb):
    module = pkb.module("flags.DEFINE_integer('probe_size', 3, '')")
    pkb(*module, LOCAL, "--run_uri=abc", "--owner=me", "--metadata=team:a,url:http://b")
    [row] = pkb.samples("answer")
    labels = row.pop("labels")
    assert uuid.UUID(row.pop("sample_uri")) != uuid.UUID(row.pop("run_uri").removeprefix("abc-"))
    assert isinstance(row.pop("timestamp"), float)
    assert row == {"test": "probe", "metric": "answer", "value": 42.0, "unit": "units"} | {
        "product_name": "PerfKitBenchmarker",
        "official": False,
        "owner": "me",
    }
    assert list(labels) == sorted(labels)
    expected = {"cloud": "Local", "vm_count": "1", "vm_names": "pkb-abc-0", "run_number": "0"}
    expected |= {"kernel_release": os.uname().release, "accelbench_version": accelbench.__version__}
    assert (
        labels.items() >= (expected | {"probe_size": "3", "team": "a", "url": "http://b"}).items()
    )
    assert "machine_type" not in labels


def test_the_engines_own_samples(pkb):
    pkb(*pkb.module(), LOCAL, "--norecord_proccpu", "--timing_measurements=runtimes")
    metrics = {sample["metric"] for sample in pkb.samples()}
    assert metrics >= {"lscpu", "glibc_version", "Benchmark Run Runtime", "End to End Runtime"}
    assert "proccpu" not in metrics
    assert pkb.samples("lscpu")[0]["labels"]["Architecture"] == os.uname().machine


def test_missing_values_are_left_out_and_cost_no_other_sample(pkb):
    body = """
        def Run(spec):
            values = {"none": None, "nan": float("nan"), "inf": "inf", "zero": 0, "text": "1.5"}
            return [Sample(name, value, "", {"test_sample": 1}) for name, value in values.items()]
    """
    done = pkb(*pkb.module(body), LOCAL)
    ours = {s["metric"]: s["value"] for s in pkb.samples() if "test_sample" in s["labels"]}
    assert ours == {"zero": 0, "text": 1.5}
    assert "left out of the results: none, nan, inf." in done.stderr


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("[Sample('x', None, '')]", "No value"),
        ("[Sample('x', 'N/A', '')]", "sample 'x' is not a number: 'N/A'"),
        ("[3]", "must give Samples"),
    ],
)
def test_a_run_with_nothing_but_bad_samples_fails(pkb, returned, message):
    assert message in pkb(*pkb.module(f"def Run(spec): return {returned}"), LOCAL, status=1).stderr
    assert not pkb.samples()


def test_a_contradicted_label_fails_the_run_but_keeps_its_samples(pkb):
    module = pkb.module("def Run(spec): return [Sample('x', 1, '', {'cloud': 'mine'})]")
    assert "cloud is Local, not mine" in pkb(*module, LOCAL, "--run_uri=a", status=1).stderr
    pkb(*module, LOCAL, "--run_uri=a", "--nothrow_on_metadata_conflict")
    assert [sample["labels"]["cloud"] for sample in pkb.samples("x")] == ["mine", "mine"]


def test_json_path_and_its_modes(pkb):
    out = pkb.write("out.json", '{"test": "probe", "metric": "to')
    pkb(*pkb.module(), LOCAL, "--json_path=out.json")
    assert json.loads(out.read_text().splitlines()[1])["metric"] == "answer"
    pkb(
        *pkb.module(),
        LOCAL,
        "--json_path=out.json",
        "--json_write_mode=w",
        "--num_benchmark_copies=2",
    )
    assert [row["metric"] for row in read_json_lines(out)].count("answer") == 2


def test_uncollapsed_labels_are_strict_json(pkb):
    body = "def Run(spec): return [Sample('x', 1, '', {'n': float('nan'), 'p': HERE, 3: [1]})]"
    pkb(*pkb.module(body), LOCAL, "--json_path=out.json", "--nocollapse_labels")
    row = read_json_lines(pkb.folder / "out.json")[0]
    assert "labels" not in row
    assert [row["metadata"][key] for key in ("n", "p", "3")] == ["nan", str(pkb.folder), [1]]


def test_csv_holds_every_run_and_no_formula(pkb):
    body = """
        def Run(spec):
            return [Sample("x", -1, "", {spec.uid: '=1+1,"a"\\nb', "value": "own", "n": "-5"})]
    """
    pkb(*pkb.module(body), LOCAL, "--csv_path=out.csv", "--num_benchmark_copies=2")
    with open(pkb.folder / "out.csv", newline="") as file:
        reader = csv.DictReader(file)
        first, second = (row for row in reader if row["metric"] == "x")
    assert ",".join(reader.fieldnames[:10]) == (
        "timestamp,test,metric,value,unit,product_name,official,owner,run_uri,sample_uri"
    )
    assert reader.fieldnames[10:] == sorted(reader.fieldnames[10:])
    assert first["probe0"] == second["probe1"] == '\'=1+1,"a"\nb'
    assert (first["value"], first["metadata_value"], first["n"]) == ("-1.0", "own", "-5")


def test_a_destination_that_cannot_be_written(pkb):
    assert "there is no folder" in pkb.refusal(*pkb.module(), LOCAL, "--csv_path=absent/out.csv")
    done = pkb(*pkb.module(), LOCAL, "--json_path=/dev/full", status=1)
    assert "No space left" in done.stderr
    assert pkb.values("answer") == [42]


def test_secrets_reach_neither_results_nor_logs(pkb, sshd):
    module = pkb.module("flags.DEFINE_string('probe_token', None, '')")
    done = pkb(*module, pkb.on_hosts(sshd.static_vm(password="hunter2")), "--probe_token=hunter3")
    files = [path for path in pkb.run_folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if "hunter" in path.read_text()] == []
    assert "hunter" not in done.stdout + done.stderr


def test_output_far_over_the_limit_does_not_grow_the_controller(pkb, sshd):
    body = """
        def peak_mib():
            status = Path("/proc/self/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) / 1024
        def Run(spec):
            before = peak_mib()
            for run in (spec.vms[0].RobustRemoteCommand, spec.vms[0].RemoteCommand):
                assert run("head -c 200000000 /dev/zero; echo; echo end")[0].endswith("end\\n")
                [saved] = spec.vms[0].output_folder.glob("*.stdout")
                yield Sample("bytes", saved.stat().st_size, "")
                saved.unlink()
            yield Sample("growth", peak_mib() - before, "MiB")
    """
    # Not a fork, whose growth depends on the heap that it inherits.
    pkb.finish(pkb.start(*pkb.module(body), pkb.on_hosts(sshd.static_vm())))
    assert pkb.values("bytes") == [200_000_005] * 2
    assert pkb.values("growth")[0] < 25
