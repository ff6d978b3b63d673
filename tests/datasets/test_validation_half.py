"""imagenet_val: the validation half of ImageNet, from a copy with or without the other half."""

import json
from dataclasses import replace

import pytest

from accelbench import errors, storage
from accelbench.datasets import catalogue, inventory
from accelbench.workloads.data import imagenet, tfrecord
from tests.datasets import made

SHARDS = made.shards()
VALIDATION = [name for name in SHARDS if name.startswith("validation")]
FORMS = {
    "shards": SHARDS,
    "archives": made.imagenet_archives(),
    "class folders": made.imagenet_folders(),
    "Kaggle's layout": made.imagenet_folders(is_flat=True),
}


def take(folder, files=None, name="imagenet_val"):
    made.write(folder, files or {})
    return inventory.take(catalogue.named(name), storage.at(str(folder)))


def names(found):
    return sorted(file.name for file in found.layout.files)


def converted(folder, name):
    found = take(folder / "raw", FORMS["archives"], name)
    arguments = found.layout.arguments(lambda file: str(folder / "raw" / file))
    imagenet.convert(**arguments, dest=str(folder / name), prune=True)
    return folder / name


@pytest.mark.parametrize("form", FORMS)
def test_only_validation_files_are_taken_and_training_still_wants_both(tmp_path, form):
    half = {name: content for name, content in FORMS[form].items() if "train" not in name}
    whole, alone = take(tmp_path / "whole", FORMS[form]), take(tmp_path / "half", half)
    assert names(whole) == names(alone) == sorted(half)
    assert whole.size == sum(map(len, half.values()))
    with pytest.raises(errors.Config.InvalidValue, match=r"lacks \S*train"):
        take(tmp_path / "half", name="imagenet")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (made.shards(validation=0), "does not hold imagenet_val"),
        ({VALIDATION[0]: b"x"}, f"lacks {VALIDATION[1]}"),
        ({"a.tar": made.tar(made.shards(validation=0))}, "no shards such as validation-00000"),
        ({"ILSVRC2012_img_val.tar": b"x"}, "lacks ILSVRC2012_devkit"),
    ],
)
def test_what_is_lacking_is_named(tmp_path, files, message):
    with pytest.raises(errors.Config.InvalidValue, match=message):
        take(tmp_path, files)


def test_it_is_converted_to_the_same_shards_as_the_whole(tmp_path):
    whole, half = (converted(tmp_path, name) for name in ("imagenet", "imagenet_val"))
    shard = "validation-00000-of-00001"
    assert [path.name for path in half.glob("*-of-*")] == [shard]
    assert (half / shard).read_bytes() == (whole / shard).read_bytes()
    assert len(list(tfrecord.records(str(half / shard)))) == 6
    assert (take(half).manifest["classes"], take(half).is_partial) == (3, True)


def test_the_manifest_of_the_whole_vouches_for_the_half(tmp_path):
    whole, shard = converted(tmp_path, "imagenet"), "validation-00000-of-00001"
    (whole / "train-00000-of-00001").unlink()
    assert (names(take(whole)), take(whole).is_partial) == (["manifest.json", shard], True)

    manifest = json.loads((whole / "manifest.json").read_bytes())
    manifest["images"]["validation"] = 50_000
    assert not take(whole, {"manifest.json": json.dumps(manifest).encode()}).is_partial
    with pytest.raises(errors.Config.InvalidValue, match=f"damaged {shard}"):
        take(whole, {shard: b"short"})


def test_a_tar_of_the_whole_needs_room_to_unpack_only_the_half(tmp_path):
    found = take(tmp_path, {"all.tar": made.tar(SHARDS)})
    big = replace(found.layout, files=[replace(found.layout.files[0], size=155 * 10**9)])
    assert replace(found, layout=big).prepared_size < 7 * 10**9


def test_it_is_staged_beside_the_whole_from_the_same_flag(pkb):
    body = """
        from accelbench.datasets import staging

        def DataSets(config): return ["imagenet", "imagenet_val"]
        def Prepare(spec):
            for name in spec.config.datasets:
                staging.stage(spec.vms, spec.config, name)
    """
    source = made.write(pkb.folder / "source", {"all.tar": made.tar(SHARDS)})
    flags = ["--cloud=Local", f"--imagenet_data_dir={source}", f"--data_root={pkb.folder}"]
    pkb(*pkb.module(body), *flags)
    for folder, expected in (("combined", list(SHARDS)), ("validation", VALIDATION)):
        assert sorted(p.name for p in (pkb.folder / "imagenet" / folder).glob("[!.]*")) == expected


def test_it_has_no_snapshots_of_its_own(pkb):
    assert "`pkb data disk imagenet`" in pkb.refusal("data", "disk", "imagenet_val")
