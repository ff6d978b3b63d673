import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.mlperf.text import Unreadable
from accelbench.results.history import results_files
from accelbench.results.history.store import History
from accelbench.results.records import from_labels
from tests.results.history.made import lines, sample

MEASURES = """
flags.DEFINE_integer("size", 1, "An option.")
flags.DEFINE_bool("breaks", False, "Another.")
MAIN_METRICS = ("answer",)
def Run(spec):
    spec.run_labels["calibrated"] = os.getpid()
    yield Sample("answer", 42, "units", {"operation": "sum", "step": 7, "noise": time.time()})
    yield Sample("aside", 1, "")
    assert not FLAGS.breaks
"""
DB = "--history_db=h.db"


@pytest.mark.slow
def test_every_run_is_recorded_and_its_results_file_says_the_same(pkb):
    flags = [*pkb.module(MEASURES), "--cloud=Local", DB, "--json_path=all.json"]
    pkb(*flags, "--run_uri=a", "--metadata=commit:1")
    pkb(*flags, "--run_uri=b", "--metadata=commit:2", "--run_stage=provision,prepare")
    pkb("--run_uri=b", "--run_stage=run")
    pkb("--run_uri=b", "--run_stage=cleanup,teardown")
    pkb(*flags, "--run_uri=c", "--breaks", status=1)
    pkb("--run_uri=c", "--run_stage=teardown")
    pkb(*flags, "--run_uri=d", "--size=2")
    with History(pkb.folder / "h.db") as history:
        assert [run.status[0] for run in history.runs()] == ["S", "F", "S", "S"]
        assert history.find("b")[0].context["commit"] == "2"
        found = {series.key: (series, len(points)) for series, points in history.series()}
    assert [(s.metric, s.labels["size"], count) for s, count in found.values()] == [
        ("answer", "1", 2),
        ("answer", "2", 1),
    ]
    assert "answer 42 units" in pkb("history", DB).stdout
    assert "Imported 0 samples" in pkb("history", "import", pkb.temp_dir, DB).stdout

    pkb("history", "export", DB, "--json_path=out.json")
    pkb("history", "import", "out.json", "--history_db=copy.db")
    with History(pkb.folder / "copy.db") as copy:
        assert [series.key for series, _ in copy.series()] == list(found)


def test_a_damaged_history_costs_no_result(pkb):
    (pkb.folder / "h.db").write_text("not a database" * 20)
    assert pkb(*pkb.module(), "--cloud=Local", DB).stderr.count("is damaged") == 1
    assert pkb.values("answer") == [42]
    assert (pkb.folder / "h.db").read_text() == "not a database" * 20


def test_an_import_takes_both_label_forms_once_and_names_bad_lines(pkb):
    old = sample(1, note="=1+1|<script>")
    old["metadata"] = from_labels(old.pop("labels"))
    del old["sample_uri"]
    bad = [sample(value=float("nan")), sample() | {"timestamp": 1.7e12}, sample(test="")]
    pkb.write("r.json", lines([sample(), *bad]) + '\n{"cut\n' + lines([old]))
    done = pkb("history", "import", "r.json", "gone.json", DB, status=1)
    assert "Imported 2 samples" in done.stdout
    for problem in ("2: its value", "3: its timestamp", "4: it has no test", "6: it is not JSON"):
        assert f"r.json:{problem}" in done.stderr
    assert "gone.json: it cannot be read" in done.stderr
    again = json.loads(pkb("history", "import", "r.json", DB, "--format=json", status=1).stdout)
    assert (again["added"], again["samples"], again["bad_lines"]) == (0, 2, 4)

    pkb("history", "export", "night0001", DB, "--csv_path=out.csv")
    [row] = csv.DictReader((pkb.folder / "out.csv").open())
    assert row["note"] == "'=1+1|<script>"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\\u00eb", "ë").encode(),
        lambda text: f"[{','.join(text.splitlines())}]".encode(),
        lambda text: json.dumps([*map(json.loads, text.splitlines())], indent=2).encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(x), indent=2) for x in text.splitlines()
        ).encode(),
        lambda text: gzip.compress(text.rstrip().encode()),
        lambda text: text.replace("1700010000.0", '"2023-11-15 01:00:00 UTC"').encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    samples = [sample(0, owner_name="Zoë"), sample(1)]
    (tmp_path / "r").write_bytes(saved(lines(samples)))
    assert list(results_files.read(tmp_path / "r", pytest.fail)) == samples


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_no_sample_is_taken_from_another_encoding(tmp_path, encoding):
    line, said = json.dumps(sample(0, owner_name="Zoë"), ensure_ascii=False), []
    (path := tmp_path / "r").write_text(line, encoding)
    assert not list(results_files.read(path, lambda number, why: said.append(why)))
    assert said == ["it is binary, or text that has to be saved as UTF-8"]
    path.write_text(f"[{line}]", "cp1252")
    with pytest.raises(errors.Error, match="saved as UTF-8"):
        list(results_files.read(path, pytest.fail))


def test_a_csv_file_is_refused_once_and_as_such(tmp_path):
    (tmp_path / "r").write_text("timestamp,test,metric,value\n1,a,b,2\n")
    with pytest.raises(errors.Error, match="it is CSV"):
        list(results_files.read(tmp_path / "r", pytest.fail))


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from([*sample(), "metadata"]), JSON, max_size=2))
def test_any_line_is_either_stored_or_named(tmp_path_factory, changes):
    folder, bad = tmp_path_factory.mktemp("any"), []
    (folder / "r").write_text(lines([sample() | changes]))
    with History(folder / "h.db") as history:
        added = history.add(results_files.read(folder / "r", lambda *problem: bad.append(problem)))
    assert added + len(bad) == 1


def test_a_bad_sample_or_a_cut_in_an_array_is_named_by_its_line(tmp_path):
    path, good, bad = tmp_path / "r", sample(), []
    path.write_text(f'[\n{{"test": 1}},\n{json.dumps(good)},\n\n{{"test')
    found = results_files.read(path, lambda *problem: bad.append(problem))
    assert (next(found), bad) == (good, [(2, "it has no test")])
    with pytest.raises(Unreadable, match="damaged from line 5"):
        next(found)


@pytest.mark.parametrize("labels", ["|a:2|,|a:1|", "|a:1|,|a:2|", "|b:2|,|b:1|", "|a:1|,||,|b:2|"])
def test_labels_that_repeat_a_key_come_back_with_its_last_value(tmp_path, labels):
    first = sample() | {"labels": "|a:1|", "metric": "first"}
    with History(tmp_path / "h.db") as history:
        history.add([first, first | {"labels": labels, "metric": "second", "sample_uri": "x"}])
        [_, second] = history.samples(next(history.runs()))
    assert second["metadata"] == from_labels(labels)
