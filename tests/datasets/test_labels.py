"""A wrong label is a wrong accuracy, so it is either read rightly or refused."""

import json
import math
import tarfile
from io import BytesIO

import pytest

from accelbench.workloads.data import imagenet, sentences, tfrecord
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.inference import detection
from tests.datasets import made

A, B = "n01440764", "n01443537"
TRUTH = "ILSVRC2012_validation_ground_truth.txt"


def field(number, *contents):
    return bytes([number << 3 | 2, sum(map(len, contents))]) + b"".join(contents)


SEVEN = field(3, b"\x08\x07")


@pytest.mark.parametrize(
    ("feature", "values"),
    [
        (field(3, b"\x38\x05", b"\x08\x07"), [7]),
        (field(4, field(1, b"zz")) + SEVEN, [7]),
        (field(1, field(1, b"zz")) + SEVEN, [7]),
        (SEVEN + field(3, field(1, b"\x08\x09")), [7, 8, 9]),
        (field(3, b"\x08" + b"\xff" * 9 + b"\x09"), [-1]),
    ],
    ids=["unknown value", "unknown kind", "two kinds", "in parts", "spare bits"],
)
def test_an_example_is_read_by_the_rules_of_protobuf(feature, values):
    entry = field(1, field(1, b"label"), field(2, feature))
    assert tfrecord.decode(field(1, entry, b"\x38\x05") + field(2, entry[:4])) == {"label": values}


@pytest.mark.parametrize(
    ("name", "content", "classes"),
    [
        ("synset_labels.txt", f"Labels\r\n{A}\r\n\r\n{B}\r\nEnd", {1: A, 2: B}),
        ("LOC_val_solution.csv", f"x_val_00000002;{A}\n;{B}\n", {2: A}),
        ("LOC_val_solution.csv", f"PredictionString\n{B} 1 2 3 4\n{A} 1 2 3 4\n", {}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_list_of_classes(tmp_path, name, content, classes, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert imagenet._validation_synsets(str(tmp_path / name)) == classes


def test_a_damaged_line_does_not_shift_the_classes_after_it(tmp_path):
    (tmp_path / "labels.txt").write_text(f"{A}\nn0144\n{B}\n")
    with pytest.raises(DataError, match=r"labels.txt:2: expected a class"):
        imagenet._validation_synsets(str(tmp_path / "labels.txt"))


def test_an_unpacked_kit_that_was_saved_again_or_damaged(tmp_path):
    packed = made.imagenet_archives()["ILSVRC2012_devkit_t12.tar.gz"]
    with tarfile.open(fileobj=BytesIO(packed)) as kit:
        (meta := tmp_path / "meta.mat").write_bytes(kit.extractfile("kit/data/meta.mat").read())
    (tmp_path / TRUTH).write_text("3\r\n1\r\n", "utf-8-sig")
    assert imagenet._validation_synsets(str(meta)) == {1: made.SYNSETS[0], 2: made.SYNSETS[2]}
    (tmp_path / TRUTH).write_text("3\n77\n")
    with pytest.raises(DataError, match="'77', which is no class's number"):
        imagenet._validation_synsets(str(meta))
    meta.write_bytes(meta.read_bytes()[:200])
    with pytest.raises(DataError, match=r"meta.mat is corrupt"):
        imagenet._validation_synsets(str(meta))


@pytest.mark.parametrize(
    "damage", [{"bbox": [math.nan, 2, 3, 4]}, {"bbox": [1, 2]}, {"area": None}, {"image_id": "1"}]
)
def test_an_annotation_that_is_no_number_is_refused_before_the_run(tmp_path, damage):
    image = {"id": 1, "file_name": "1.jpg", "width": 6, "height": 6}
    found = {"id": 9, "image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "area": 12}
    truth = json.dumps({"images": [image], "annotations": [found | {"iscrowd": 0} | damage]})
    made.write(tmp_path, {"val2017/1.jpg": b"", detection._ANNOTATIONS: truth.encode()})
    with pytest.raises(DataError, match="the entry 9 has a number that is missing or is text"):
        detection._annotations(tmp_path, None)


def test_blank_lines_at_the_end_of_one_language_do_not_matter(tmp_path):
    made.write(tmp_path, {"a.de": b"eins\nzwei\n\n \n", "a.en": b"one\ntwo"})
    sides = [str(tmp_path / name) for name in ("a.de", "a.en")]
    assert sentences.pair(sides, str(tmp_path / "out"), False)["pairs"] == {"train": 1, "dev": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    sides = {"a.de": f"eins{newline}„fünf“{newline}", "a.en": f"one{newline}five"}
    made.write(tmp_path, {name: text.encode(encoding) for name, text in sides.items()})
    sentences.pair([str(tmp_path / name) for name in sides], str(tmp_path / "out"), False)
    assert (tmp_path / "out/train.de").read_text("utf-8") == "„fünf“\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_corpus_in_another_encoding_is_refused(tmp_path, encoding):
    german = "fünf" if encoding == "cp1252" else "eins"
    made.write(tmp_path, {"a.de": german.encode(encoding), "a.en": b"one"})
    with pytest.raises(DataError, match=r"a.de is not UTF-8 text. Save it as UTF-8"):
        sentences.pair([str(tmp_path / "a.de"), str(tmp_path / "a.en")], f"{tmp_path}/out", False)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_classes_in_utf16_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text(f"{A}\n{B}\n", "utf-16")
    with pytest.raises(DataError, match=r"labels.txt is not UTF-8 text"):
        imagenet._validation_synsets(str(tmp_path / "labels.txt"))
