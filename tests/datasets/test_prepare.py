"""`pkb data prepare` and `verify`, on folders of this machine."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import nibabel
import numpy as np
import pytest
from PIL import Image

from accelbench.benchmarks.training.kits19 import KITS19
from accelbench.workloads.data import checksums, kits19, published, tfrecord
from tests.datasets import made
from tests.lab import peers

pytestmark = pytest.mark.slow

ODD = """it's a "folder" $(of) data"""


def prepare(pkb, name, files=None, status=0):
    source = made.write(pkb.folder / ODD, files or {})
    flags = [f"--source={source}", f"--dest={pkb.folder / ODD}.out", "--format=json"]
    done = pkb("data", "prepare", name, *flags, status=status)
    return done.stderr if status else (json.loads(done.stdout), pkb.folder / f"{ODD}.out")


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.mark.parametrize(
    "files",
    [made.imagenet_archives(), made.imagenet_folders(), made.imagenet_folders(is_flat=True)],
    ids=["archives", "class folders", "Kaggle's layout"],
)
def test_imagenet_becomes_standard_shards(pkb, files):
    facts, dest = prepare(pkb, "imagenet", files)
    assert (facts["images"], facts["partial"]) == ({"train": 12, "validation": 6}, True)
    assert visible(dest) == ["manifest.json", "train-00000-of-00001", "validation-00000-of-00001"]
    for shard in dest.glob("*-of-*"):
        for example in map(tfrecord.decode, tfrecord.records(str(shard))):
            image = Image.open(io.BytesIO(example["image/encoded"][0]))
            [label], [synset] = example["image/class/label"], example["image/class/synset"]
            assert (image.format, image.mode) == ("JPEG", "RGB")
            assert [image.width] == example["image/width"]
            assert label == image.getpixel((9, 9))[0] // 80 + 1
            assert synset.decode() == made.SYNSETS[label - 1]

    times = [path.stat().st_mtime_ns for path in dest.glob("[!.]*")]
    prepare(pkb, "imagenet")
    assert times == [path.stat().st_mtime_ns for path in dest.glob("[!.]*")]
    assert "All are sound" in pkb("data", "verify", "imagenet", f"--source={dest}").stdout


@pytest.mark.parametrize("name", ["all.tar", "all.tar.gz"])
def test_a_tar_of_shards_ends_up_flat_and_writes_nowhere_else(pkb, name):
    shards = made.shards()
    packed = {f"./{shard.partition('-')[0]}/{shard}": data for shard, data in shards.items()}
    packed["../../train-00000-of-00003"] = packed.pop("./train/train-00000-of-00003")
    packed["../escape"] = b"x"
    archive = made.tar(packed, "w:gz" if name.endswith("gz") else "w")
    _, dest = prepare(pkb, "imagenet", {name: archive})
    assert visible(dest) == ["manifest.json", *sorted(shards)]
    assert {shard: (dest / shard).read_bytes() for shard in shards} == shards
    assert visible(pkb.folder) == [ODD, f"{ODD}.out"]
    assert not (pkb.folder.parent / "train-00000-of-00003").exists()


def without(files, name):
    return {each: content for each, content in files.items() if each != name}


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("imagenet", {"notes.txt": b""}, "does not hold imagenet. Expected TFRecord shards"),
        ("imagenet", without(made.shards(), "train-00001-of-00003"), "lacks train-00001-of-00003."),
        ("imagenet", made.shards(validation=0), "lacks validation-00000-of-00128, "),
        ("imagenet", {"a.tar": made.tar(made.shards(3, 0))}, "lacks validation-00000-of-00128"),
        ("imagenet", {"a.tar": made.tar(made.shards())[:5000]}, "corrupt or truncated a.tar"),
        ("imagenet", {"a.tgz": made.tar(made.shards(), "w:gz")[:500]}, "a.tgz is corrupt or cut"),
        ("imagenet", without(made.imagenet_archives(), "ILSVRC2012_devkit_t12.tar.gz"), "devkit"),
        (
            "imagenet",
            made.imagenet_folders() | {"train/n01440764/bad.JPEG": made.picture(1)[:-20]},
            "bad.JPEG is corrupt",
        ),
        ("kits19", {"case_00007/imaging.nii.gz": b""}, "lacks case_00007/segmentation.nii.gz"),
        ("mnist", {"train-images-idx3-ubyte.gz": b"x"}, "lacks t10k-images-idx3-ubyte.gz"),
        ("wmt", {"a.de": b"1\n2\n", "a.en": b"1\n"}, "differ in length at line 2"),
        ("wmt", {"a.de": b"", "a.en": b""}, "There is no pair of sentences"),
        ("mnist", made.mnist() | {"manifest.json": b""}, "has a damaged manifest.json"),
    ],
    ids=range(13),
)
def test_what_is_wrong_is_named(pkb, name, files, message):
    assert message in prepare(pkb, name, files, status=1)


def test_verify_names_each_damaged_shard(pkb):
    shards = made.shards()
    first, second, *_ = shards
    shards[first] = shards[first][:-10]
    shards[second] = shards[second][:100] + b"?" + shards[second][101:]
    source = f"--source={made.write(pkb.folder / 'shards', shards)}"
    said = pkb("data", "verify", "imagenet", source, status=1).stdout
    assert f"{first} is cut short: expected" in said
    assert f"{second} is corrupt: the record at 12 does not match" in said


def test_imagenet_needs_ones_own_copy(pkb):
    assert "Make an account at https://image-net.org" in pkb.refusal("data", "fetch", "imagenet")
    assert "Did you mean 'kits19'?" in pkb.refusal("data", "fetch", "kits")
    listed = json.loads(pkb("data", "list", "--format=json").stdout)["datasets"]
    assert [each["name"] for each in listed] == [
        *("c4", "coco", "imagenet", "imagenet_val", "kits19", "mnist", "mnist_netcdf", "wmt")
    ]
    assert "recorded at first fetch" in pkb("data", "list").stdout


def test_tensorflow_reads_our_shards_and_we_read_its(pkb):
    _, dest = prepare(pkb, "imagenet", made.imagenet_archives())
    program = """
        import sys, tensorflow as tf
        wanted = {"image/encoded": tf.string, "image/class/label": tf.int64}
        wanted = {name: tf.io.FixedLenFeature([], kind) for name, kind in wanted.items()}
        with tf.io.TFRecordWriter(sys.argv[2]) as writer:
            for record in tf.data.TFRecordDataset(sys.argv[1]):
                example = tf.io.parse_single_example(record, wanted)
                red = tf.io.decode_jpeg(example["image/encoded"], channels=3)[9, 9, 0]
                assert int(red) // 80 + 1 == example["image/class/label"]
                theirs = tf.train.Example.FromString(record.numpy())
                theirs.features.feature["boxes"].float_list.value.extend([0.5, 2])
                theirs.features.feature["numbers"].int64_list.value.extend([-1, 2**40])
                writer.write(theirs.SerializeToString())
    """
    ours, theirs = str(dest / "train-00000-of-00001"), str(pkb.folder / "theirs")
    peers.run(program, ours, theirs)
    more = {"boxes": [0.5, 2], "numbers": [-1, 2**40]}
    expected = [tfrecord.decode(record) | more for record in tfrecord.records(ours)]
    assert [tfrecord.decode(record) for record in tfrecord.records(theirs)] == expected
    assert len(expected) == 12


def test_kits19_matches_the_reference_on_real_labels(pkb, corpus):
    expected = json.loads((corpus / "kits19/expected.json").read_bytes())
    official = json.loads((corpus / "kits19/official_md5.json").read_bytes())
    for name in expected:
        real = corpus / "kits19" / name / "segmentation.nii.gz"
        scan = nibabel.load(real)
        label, spacing = np.zeros(scan.shape, np.uint8), scan.header["pixdim"][1:4]
        case = made.kits19_case(pkb.folder / ODD, int(name[-5:]), label, spacing)
        (case / real.name).write_bytes(real.read_bytes())
    facts, dest = prepare(pkb, "kits19")
    assert facts["partial"] is True
    for name, answers in expected.items():
        md5 = hashlib.md5((dest / f"{name}_y.npy").read_bytes()).hexdigest()
        assert md5 == official[f"{name}_y.npy"]
        image = np.load(dest / f"{name}_x.npy")
        assert (image.dtype, list(image.shape)) == (np.float32, answers["shape"])
        for *place, value in answers["voxels"]:
            assert image[0][tuple(place)] == pytest.approx(value, abs=0.01)
    assert facts["unofficial_cases"] == []
    pinned = published.kits19()
    assert {name: pinned[name] for name in official} == {n: f"md5:{m}" for n, m in official.items()}
    assert pinned == KITS19.official_checksums({})
    for name in (f"{case}/segmentation.nii.gz" for case in expected):
        assert checksums.of_file(corpus / "kits19" / name, "sha256") == pinned[name]


def test_kits19_is_padded_split_and_marked_partial(pkb):
    for number in (0, 1, 250):
        made.kits19_case(pkb.folder / ODD, number, made.blobs((21, 200, 30)), dtype=">f8")
    facts, dest = prepare(pkb, "kits19")
    assert (facts["cases"], facts["partial"]) == ({"train": 1, "evaluation": 1}, True)
    image, label = (np.load(dest / f"case_00001_{part}.npy") for part in "xy")
    assert image.shape == label.shape == (1, 128, 133, 128)
    assert (image[:, :45] == image[:, 44:45]).all()  # 39 planes, with 44 before and 45 after.
    assert (image[:, 45] != image[:, 44]).any()
    assert image[0, 0, 0, 0] == pytest.approx((-79 - 101) / 76.9)
    assert len(kits19.EVALUATION_CASES) == 42

    scan = pkb.folder / ODD / "case_00001/imaging.nii.gz"
    scan.write_bytes(gzip.compress(gzip.decompress(scan.read_bytes())[:-999]))
    assert f"{scan} is corrupt: it is cut short" in prepare(pkb, "kits19", status=1)


def test_kits19_agrees_with_pytorch_at_any_size(pkb):
    rng = np.random.default_rng(0)
    for number in range(8):
        shape, spacing = rng.integers(90, 170, 3), rng.uniform(1.7, 2.6, 3)
        made.kits19_case(pkb.folder / ODD, number, made.blobs(shape, number), spacing)
    _, dest = prepare(pkb, "kits19")
    program = """
        import pathlib, sys, nibabel, numpy as np, torch
        for case in pathlib.Path(sys.argv[1]).iterdir():
            x, y = (np.load(f"{sys.argv[2]}/{case.name}_{part}.npy") for part in "xy")
            def resized(name, dtype, **how):
                scan = nibabel.load(case / f"{name}.nii.gz")
                size = scan.header["pixdim"][1:4].astype(float) / (1.6, 1.2, 1.2) * scan.shape
                volume = torch.from_numpy(scan.get_fdata().astype(dtype)[None, None])
                out = torch.nn.functional.interpolate(volume, [int(n) for n in size], **how)[0]
                lack = [max(128 - n, 0) for n in out.shape[1:]]
                return np.pad(out, [(0, 0), *((n // 2, n - n // 2) for n in lack)], "edge")
            assert (resized("segmentation", np.uint8, mode="nearest") == y).all()
            image = resized("imaging", np.float32, mode="trilinear", align_corners=True)
            assert abs((image.clip(-79, 304) - 101) / 76.9 - x).max() < 0.001
            print(case.name)
    """
    assert len(peers.run(program, pkb.folder / ODD, dest).split()) == 8


def test_coco_and_sentence_pairs(pkb):
    def zipped(*names):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name in names:
                archive.writestr(name, made.picture(1) if name.endswith("jpg") else "{}")
        return content.getvalue()

    annotations = zipped("annotations/instances_val2017.json", "annotations/captions.json")
    files = {"val2017.zip": zipped("val2017/1.jpg"), "annotations_trainval2017.zip": annotations}
    _, dest = prepare(pkb, "coco", files)
    assert [p.name for p in sorted(dest.glob("[!.]*/*"))] == ["instances_val2017.json", "1.jpg"]

    texts = {"a/x.de-en.de": "Tür\rauf\n\nzwei\n", "a/x.de-en.en": "door\nlonely\ntwo\n"}
    texts |= {"d/newstest2013.de": "drei\r\n", "d/newstest2013.en": "three", "d/y.fr-en.en": "no"}
    archive = made.tar({name: text.encode() for name, text in texts.items()}, "w:gz")
    facts, dest = prepare(pkb, "wmt", {"corpus.tgz": archive})
    assert facts["pairs"] == {"train": 2, "dev": 1}
    assert (dest / "train.de").read_text() == "Tür auf\nzwei\n"


def test_no_file_of_the_users_is_replaced_or_removed(pkb):
    def data(action, name, source, dest, status=0):
        return pkb("data", action, name, f"--source={source}", f"--dest={dest}", status=status)

    made.write(pkb.folder / "raw", made.imagenet_archives())
    data("fetch", "imagenet", "raw", "both")
    data("prepare", "imagenet", "both", "both")
    assert set(visible(pkb.folder / "both")) > set(made.imagenet_archives())
    for _ in range(2):
        data("prepare", "imagenet", "raw", "raw/inside")
        (pkb.folder / "raw/inside/train-00000-of-00001").unlink()

    own = {"train.de": b"eins\nzwei\n", "train.en": b"one\ntwo\n"}
    made.write(pkb.folder / "own", own)
    assert "train.de exists, and differs" in data("prepare", "wmt", "own", "own", 1).stderr
    assert (pkb.folder / "own/train.de").read_bytes() == own["train.de"]


def test_imagenet_as_it_is_left_after_unpacking_by_hand(pkb):
    archives = made.imagenet_archives()
    files = without(made.imagenet_folders(is_flat=True), "LOC_val_solution.csv")
    for name, folder in (
        ("ILSVRC2012_devkit_t12.tar.gz", "."),
        ("ILSVRC2012_img_train.tar", "train"),
    ):
        with tarfile.open(fileobj=io.BytesIO(archives[name])) as archive:
            files |= {f"{folder}/{each.name}": archive.extractfile(each).read() for each in archive}
    files["manifest.json"] = b'{"dataset": "imagenet", "format": 1, "files": ["not ours"]}'
    assert prepare(pkb, "imagenet", files)[0]["images"] == {"train": 12, "validation": 6}


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        (
            "imagenet",
            {"a.tgz": made.tar(without(made.shards(), "train-00001-of-00003"), "w:gz")},
            "lacks",
        ),
        (
            "coco",
            {"val2017/1.jpg": b"", "annotations/instances_val2017.json": b"{}"},
            "1.jpg is cor",
        ),
        ("wmt", {"a.de": b"1\n2\n", "a.en": b"1\n"}, "have [1, 2] lines"),
    ],
    ids=range(3),
)
def test_verify_reads_every_kind_of_file(pkb, name, files, message):
    source = f"--source={made.write(pkb.folder / 'data', files)}"
    assert message in pkb("data", "verify", name, source, status=1).stdout
