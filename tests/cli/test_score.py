"""`pkb score`, on files as people save them."""

import gzip
import json
import random

import pytest

from accelbench.mlperf import scoring
from tests.mlperf import logs
from tests.mlperf.logs import save, save_set

TEXTS = {"training": logs.training(), "inference": logs.summary(), "storage": logs.DLIO_LOG}


def joined(lines, template="{}\n"):
    return "".join(map(template.format, lines))


SAVINGS = {
    "crlf": lambda lines: joined(lines, "{}\r\n").encode(),
    "cr": lambda lines: joined(lines, "50%|##   |\r{}\r").encode(),
    "bom": lambda lines: joined(lines).encode("utf-8-sig"),
    "latin-1": lambda lines: joined(lines, "20\xb0C\n{}\n").encode("latin-1"),
    "gzip": lambda lines: gzip.compress(joined(lines).encode("utf-8-sig")),
    "colours": lambda lines: joined(lines, "\x1b[1;32m{}\x1b[0m\n").encode(),
    "ranks": lambda lines: joined(lines, " 0: [1,3]<stdout>:{}\n").encode(),
    "interleaved": lambda lines: joined(lines, "step 7 loss 0.{}\nother output\n").encode(),
    "no last newline": lambda lines: joined(lines).strip().encode(),
}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_however_it_was_saved_it_gives_the_same(tmp_path, kind, saving):
    path = save(tmp_path / "saved.log", TEXTS[kind])
    [clean] = scoring.score([path])
    assert clean.kind == kind
    assert clean.valid or (clean.runs[0]["minutes"], clean.runs[0]["compliant"]) == (10, True)
    content = SAVINGS[saving](TEXTS[kind])
    path.write_bytes(content if kind == "training" else content.replace(b"loss 0.", b"loss: "))
    assert scoring.score([path]) == [clean]


def test_the_table_and_the_document(pkb):
    folder = save_set(pkb.folder / "it's a set", [10, 11, None, 12, 14])
    table = pkb("score", folder).stdout
    assert table.startswith("resnet training: 12.3333 minutes\nRound 4.0, inferred from the date")
    assert "result_2.txt: no result: its best quality was 0.5, short of" in table
    document = json.loads(pkb("score", *folder.iterdir(), "--format=json", "--round=v3.1").stdout)
    head = {"kind": "training", "benchmark": "resnet", "valid": True, "unit": "minutes"}
    assert document.items() >= (head | {"round": "3.1"}).items()
    aborted = {"converged": False, "minutes": None, "compliant": False}
    assert document["runs"][2].items() >= aborted.items()
    assert not pkb.temp_dir.exists()


def test_a_tree_of_results_is_valid_only_if_each_is(pkb):
    save(pkb.folder / "a/mlperf_log_summary.txt", logs.summary())
    save(pkb.folder / "b/mlperf_log_summary.txt", logs.summary(unmet="Min queries"))
    document = json.loads(pkb("score", ".", "--format=json", status=1).stdout)
    assert [each["score"] for each in document["results"]] == [1234.5, None]
    assert (document["valid"], document["score"]) == (False, None)


@pytest.mark.parametrize(
    "name", ["some.log", "result_0.txt", "mlperf_log_summary.txt", "summary.json"]
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\r\n\0" + random.Random(0).randbytes(5000), "it is binary"),
        (b"Dear diary,\n", "it holds no "),
        (gzip.compress(random.Random(0).randbytes(5000))[:-100], "gzip stream is cut short"),
        (b"\x1f\x8b" + b"x" * 100, "gzip stream is damaged"),
        (None, "No such file"),
    ],
    ids=["empty", "binary", "foreign", "cut", "damaged", "missing"],
)
def test_a_bad_file_gives_no_result_and_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    [verdict] = scoring.score([tmp_path / name])
    assert verdict.score is None
    assert "no result" in verdict.problems[-1]
    assert cause in verdict.problems[-1]


def test_a_log_cannot_drive_the_terminal(pkb):
    path = save(pkb.folder / "log", logs.training(benchmark="\x1b]0;title\x07"))
    assert "\x1b" not in pkb("score", path, status=1).stdout


def test_mistakes_on_the_command_line(pkb):
    assert "needs the logs" in pkb.refusal("score")
    assert "'9.9' is not a round" in pkb.refusal("score", ".", "--round=9.9")
    assert "holds no MLPerf logs" in pkb("score", ".", status=1).stdout
