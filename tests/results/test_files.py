"""The files that users name: each keeps what it had, or is refused."""

import csv
import io
import json
import multiprocessing
import os
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench import errors, files
from accelbench.cli.main import main
from accelbench.config.invocation import Invocation
from accelbench.results import csv_file, destinations, junit, status
from accelbench.results.csv_file import CsvFile
from accelbench.results.history.store import History
from accelbench.results.json_file import JsonFile, lines_of
from accelbench.results.night import Night
from accelbench.results.records import from_labels
from tests.driver import read_json_lines
from tests.results.history.made import lines, sample


def record(value=1.5, **labels):
    row = sample() | {"value": value, "sample_uri": str(uuid.uuid4()), "metadata": labels}
    del row["labels"]
    return row


def rows_of(path, encoding="utf-8", **dialect):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file, **dialect))


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """By flag, a real file of each kind, and some that belong to no flag."""
    monkeypatch.chdir(tmp_path)
    with History(tmp_path / "h.db") as history:
        history.add([sample()])
    found = {flag: tmp_path / flag for flag in destinations.KINDS}
    given = [f"--{flag}={path}" for flag, path in found.items()]
    assert main(["history", "export", "--history_db=h.db", *given]) == 0
    assert main(["report", "--history_db=h.db", *given]) == 0
    status.write(found["completion_status_file"], [status.RunResult("a", "a0", {})])
    junit.write(found["junit_path"], Night("suite", "uri", 0), None)
    others = {
        "config.yaml": "probe: {flags: {cloud: Local}}\n",
        "config.json": '{"probe": {"flags": {"cloud": "Local"}}}',
        "page.html": "<!doctype html><title>My thesis</title>",
        "notes.html": "<!doctype html><title>My accelbench notes</title>",
        "large.json": json.dumps({"value": "x" * files.HEAD_BYTES}),
        "commented.json": '{"probe": 1}  // Mine.',
        "losses.jsonl": '{"metric": "loss", "value": 0.5, "step": 1}\n',
        "table.csv": "name,value\nZoë,1\n",
        "pytest.xml": '<testsuites name="a">\n<testsuite name="pytest"/></testsuites>',
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    return found | {name: tmp_path / name for name in [*others, "h.db"]}


def test_each_flag_takes_its_own_earlier_output_and_no_other_file(outputs):
    for flag in destinations.KINDS:
        for kind, path in outputs.items():
            flags = Invocation(**{flag: str(path)})
            if kind == flag:
                destinations.check(flags, flag)
            else:
                with pytest.raises(errors.Config.InvalidValue, match="left as it is"):
                    destinations.check(flags, flag)


def test_every_command_asks_before_it_writes(outputs, tmp_path):
    before = outputs["h.db"].read_bytes()
    os.link("h.db", "twin")
    run = ["--cloud=Local", "--temp_dir=temp"]
    for command, flags in (
        (["history", "export"], ["json_path", "csv_path"]),
        (["report"], ["report_path", "summary_path"]),
        ([*run, "--json_write_mode=w"], ["json_path", "csv_path", "completion_status_file"]),
    ):
        for flag in flags:
            assert main([*command, "--history_db=h.db", f"--{flag}=twin"]) == 1
    with pytest.raises(errors.Config.InvalidValue):
        junit.write(tmp_path / "twin", Night("suite", "uri", 0), None)
    assert (tmp_path / "twin").read_bytes() == before
    assert not (tmp_path / "temp").exists()


def test_no_two_flags_share_a_file_and_none_replaces_a_runs_own(tmp_path):
    (tmp_path / "link").symlink_to("new")
    for other in ("csv_path", "history_db"):
        flags = Invocation(json_path=f"{tmp_path}/link", **{other: f"{tmp_path}/new"})
        with pytest.raises(errors.Config.InvalidValue, match=f"--{other} names the same"):
            destinations.check(flags, "json_path")
    (tmp_path / "launch.json").touch()
    own = f"{tmp_path}/perfkitbenchmarker_results.json"
    destinations.check(Invocation(json_path=own), "json_path")
    with pytest.raises(errors.Config.InvalidValue, match="a run's own"):
        destinations.check(Invocation(json_path=own, json_write_mode="w"), "json_path")


def test_export_adds_what_a_file_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, shared, new = sample(0), sample(1), sample(2)
    with History(tmp_path / "h.db") as history:
        history.add([shared, new])
    (tmp_path / "all.json").write_text(lines([old, shared]))
    CsvFile(tmp_path / "all.csv").add(
        r | {"metadata": from_labels(r["labels"])} for r in (old, shared)
    )
    export = ["history", "export", "--history_db=h.db", "--json_path=all.json"]
    for _ in range(2):
        assert main([*export, "--csv_path=all.csv"]) == 0
        for rows in (read_json_lines(tmp_path / "all.json"), rows_of(tmp_path / "all.csv")):
            assert [r["sample_uri"] for r in rows] == [r["sample_uri"] for r in (old, shared, new)]
    assert main([*export, "--json_write_mode=w"]) == 0
    assert main([*export, "--json_write_mode=w", "--benchmarks=bnech"]) == 1
    assert len(read_json_lines(tmp_path / "all.json")) == 2


def test_a_descriptor_is_written_through_and_a_files_mode_is_kept(tmp_path):
    path = tmp_path / "log"
    path.write_text("before\n")
    path.chmod(0o600)
    with (
        path.open("a") as redirected,
        files.replacing(files.user_path(f"/dev/fd/{redirected.fileno()}")) as file,
    ):
        file.write("after\n")
    assert path.read_text() == "before\nafter\n"
    with files.replacing(path) as file:
        file.write("new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_second_command_keeps_the_first_ones_rows(pkb):
    module = pkb.module("def Run(spec): return [Sample('x', 1, '', {spec.uuid[:3]: 'yes'})]")
    for name in ("one", "two"):
        pkb(*module, "--cloud=Local", f"--run_uri={name}", "--csv_path=r.csv")
    rows = [row for row in rows_of(pkb.folder / "r.csv") if row["metric"] == "x"]
    assert [(row["one"], row["two"]) for row in rows] == [("yes", ""), ("", "yes")]


@pytest.mark.parametrize("new_labels", [{}, {"added": "1"}], ids=["appended", "widened"])
@pytest.mark.parametrize(
    ("encoding", "delimiter", "newline", "above", "number"),
    [
        ("utf-8-sig", ",", "\r\n", "", "2.5"),
        ("utf-8-sig", ";", "\r\n", "", "2,5"),
        ("utf-8", "\t", "\r\n", "", "2.5"),
        ("utf-8", ";", "\n", "sep=;\n", "2.5"),
        ("utf-8", ",", "\r", "My nights,,\r\r", "2.5"),
    ],
)
def test_a_file_that_a_spreadsheet_saved_goes_on_in_its_own_way(
    tmp_path, encoding, delimiter, newline, above, number, new_labels
):
    path, text = tmp_path / "r.csv", io.StringIO()
    CsvFile(path).add([record(who="x")])
    [first] = rows_of(path)
    first = {"My note": 'a;b,"c"\nd'} | first | {"who": "Zoë", "value": number}
    writer = csv.DictWriter(
        text, list(first), delimiter=delimiter, lineterminator=newline, quoting=csv.QUOTE_ALL
    )
    writer.writeheader()
    writer.writerow(first)
    path.write_bytes((above + text.getvalue().rstrip()).encode(encoding))

    destinations.check(Invocation(csv_path=str(path)), "csv_path")
    CsvFile(path).add([record(2.5, who="José", **new_labels)])
    saved = path.read_bytes().decode(encoding)
    assert saved.startswith(above)
    old, new = csv.DictReader(
        io.StringIO(saved.removeprefix(above), newline=""), delimiter=delimiter
    )
    assert list(old.items()) == [*first.items(), *((name, "") for name in new_labels)]
    assert new.items() >= {"who": "José", "value": number, "My note": "", **new_labels}.items()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_file_in_another_encoding_is_refused_and_left_as_it_is(tmp_path, encoding):
    path = tmp_path / "r.csv"
    CsvFile(path).add([record(who="Zoë" if encoding == "cp1252" else "Zoe")])
    path.write_bytes(saved := path.read_bytes().decode().encode(encoding))
    with pytest.raises(errors.BadInput, match=r"r.csv is not .*UTF-8.*left as it is"):
        destinations.check(Invocation(csv_path=str(path)), "csv_path")
    for labels in ({"who": "José"}, {"added": "1"}):
        with pytest.raises(errors.BadInput, match="UTF-8"):
            CsvFile(path).add([record(**labels)])
    assert path.read_bytes() == saved


def test_a_file_that_is_saved_in_another_encoding_during_the_run_costs_no_result(pkb):
    module = pkb.module(
        f"""
        def Run(spec):
            open('{pkb.folder}/r.csv', 'w', encoding='cp1252').write('test,metric,value\\nZoë,a,1')
            return [Sample('x', 1, '')]
        """
    )
    said = pkb(*module, "--cloud=Local", "--csv_path=r.csv", status=1).stderr
    assert "r.csv is not UTF-8 text" in said
    assert (pkb.folder / "r.csv").read_text("cp1252") == "test,metric,value\nZoë,a,1"
    assert pkb.values("x") == [1]


@settings(max_examples=40)
@given(
    st.lists(
        st.dictionaries(
            st.text('ab ,;"\né', max_size=2).map("k{}k".format),
            st.text('a,;"\r\n\té').map("v{}".format),
            max_size=3,
        ),
        max_size=4,
    )
)
def test_any_labels_come_back(tmp_path_factory, batches):
    path = tmp_path_factory.mktemp("csv") / "r.csv"
    path.touch()
    for labels in batches:
        CsvFile(path).add([record(**labels)])
    assert [{k: v for k, v in row.items() if v and k[0] == "k"} for row in rows_of(path)] == batches


def test_a_large_file_is_written_anew_only_once_the_machines_are_gone(tmp_path):
    path = tmp_path / "r.csv"
    file = CsvFile(path)
    file.add([record(page="x" * 200_000), record(page="y" * 200_000)])
    with path.open() as original:
        file.add([record(page="z")])
        assert len(rows_of(path)) == 3
        for number in range(5):
            file.add([record(**{f"new{number}": "1"})])
        assert os.path.samestat(os.fstat(original.fileno()), path.stat())
    file.flush()
    assert [row["new4"] for row in rows_of(path)] == [""] * 7 + ["1"]


def _add_columns(path, name):
    for number in range(15):
        csv_file.extend(
            path, lambda n=number: [csv_file.row_of(record(**{f"{name}{n // 2}": "1"}))]
        )


def test_processes_that_widen_one_file_lose_no_row(tmp_path):
    context, path = multiprocessing.get_context("fork"), tmp_path / "r.csv"
    processes = [context.Process(target=_add_columns, args=(path, name)) for name in "abc"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert len({row["sample_uri"] for row in rows_of(path)}) == 45


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.integers(0, 30)), max_size=12))
def test_drafts_of_several_writers_give_way_to_their_samples(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("json") / "r.json"
    writers, drafts, finals = [JsonFile(path) for _ in range(3)], [[], [], []], []
    for number, (writer, is_final, size) in enumerate(steps):
        if is_final:
            batch = [{"final": each["draft"]} for each in drafts[writer]] + [{"final": "x" * size}]
            writers[writer].add(lines_of(batch))
            finals, drafts[writer] = finals + batch, []
        else:
            drafts[writer].append({"draft": number, "pad": "x" * size})
            writers[writer].draft(lines_of(drafts[writer][-1:]))
        expected = [*finals, *(each for own in drafts for each in own)]
        assert sorted(read_json_lines(path), key=json.dumps) == sorted(expected, key=json.dumps)


def test_a_file_that_was_rotated_under_a_draft_keeps_its_new_lines(tmp_path):
    file = JsonFile(tmp_path / "r.json")
    file.draft(b'{"draft": 1}\n')
    file.path.write_bytes(b'{"other": 1}\n')
    file.add(b'{"final": 1}\n')
    assert read_json_lines(file.path) == [{"other": 1}, {"final": 1}]


def test_the_wait_for_a_files_lock_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0)
    with files.locked(tmp_path / "r"), pytest.raises(OSError, match="held its lock"):
        JsonFile(tmp_path / "r").add(b"{}\n")
