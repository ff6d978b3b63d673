"""The model's way to the machine, through the real workload and the hub's own client."""

import json
import logging
import os
import shutil
import signal
import threading
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from accelbench import errors, runtimes
from accelbench.benchmarks.serving import model_transfer, models
from accelbench.config.settings import Software
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.weights import download
from tests.benchmarks.serving.model_sources import brought, config_of, described
from tests.benchmarks.serving.model_sources import hub_fixture as hub_fixture
from tests.datasets.conftest import gcs as gcs
from tests.datasets.conftest import s3 as s3
from tests.lab import hub as made
from tests.lab.hub import MEMBER
from tests.lab.waiting import wait_until
from tests.machines import open_vm

NAME, SHARD = "lab/tiny", "model-00002-of-00002.safetensors"
Failure = errors.Benchmarks.PrepareException


@pytest.fixture
def vm(hub, tmp_path):
    with open_vm(tmp_path / "vm") as opened:
        yield opened


@pytest.fixture
def root(tmp_path):
    return tmp_path / "it's a $disk"


def contents(folder):
    paths = list(Path(folder).rglob("*"))
    assert not any(path.is_symlink() for path in paths)
    return {path.name: path.read_bytes() for path in paths}


def processes_naming(text):
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if text.encode() in (folder / "cmdline").read_bytes():
                yield int(folder.name)
        except OSError:
            continue


@pytest.mark.slow
def test_one_commit_is_downloaded_once_and_then_serves_offline(hub, vm, root, monkeypatch):
    commit = hub.push(NAME, made.model(1) | {"pytorch_model.bin": b"again"})
    hub.push(NAME, made.model(2))
    first = brought(vm, NAME, root, revision=commit)
    assert contents(first.path) == made.model(1)
    assert first.labels == {"model": NAME, "model_revision": commit, "quantization": "bfloat16"}
    assert sorted(hub.downloads) == sorted(made.model())

    hub.tokens.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    again = brought(vm, NAME, root, revision=commit)
    assert (first.cached, again.cached, again.path) == (False, True, first.path)
    Path(first.path, SHARD).unlink()
    with pytest.raises(Failure, match=f"HF_HUB_OFFLINE is set, and this machine lacks {SHARD}"):
        brought(vm, NAME, root, revision=commit)
    assert not hub.tokens


@pytest.mark.slow
def test_the_token_reaches_the_hub_and_nothing_else(hub, sshd, root, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    hub.push(NAME, made.model(), access="gated")
    made.write(tmp_path, {"huggingface/token": MEMBER.encode()})
    showing = []
    hub.on_download = lambda _, content: showing.extend(processes_naming(MEMBER)) or content
    with open_vm(tmp_path / "vm", sshd.static_vm()) as vm:
        assert contents(brought(vm, NAME, root).path) == made.model()
        places = [vm.transport.folder, root, tmp_path / "vm"]
        files = [path for place in places for path in Path(place).rglob("*") if path.is_file()]
        assert [path for path in files if MEMBER.encode() in path.read_bytes()] == []
    assert (showing, set(hub.tokens_at_storage)) == ([], {None})
    assert MEMBER not in caplog.text


def test_progress_is_shown_every_ten_seconds(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    clock = Mock(**{"monotonic.return_value": 0})
    monkeypatch.setattr(model_transfer, "time", clock)

    def job(command, on_line, **_):
        for second in range(1, 26):
            clock.monotonic.return_value = second
            on_line(json.dumps({"progress": ["downloading", second * 1e6, 25e6, second]}))
        on_line('{"result": {}}')

    model_transfer._run(Mock(**{"vm.RobustRemoteCommand": job}), {"name": NAME})
    assert caplog.messages == ["downloading: 11/25 MB", "downloading: 22/25 MB"]


@pytest.mark.slow
def test_what_arrives_or_becomes_damaged_is_never_served(hub, vm, root):
    hub.push(NAME, made.model())
    hub.on_download = lambda name, content: content[::-1] if name == SHARD else content
    with pytest.raises(Failure, match=f"{SHARD} of lab/tiny arrived with the wrong checksum"):
        brought(vm, NAME, root)
    hub.on_download = lambda name, content: content
    config = Path(brought(vm, NAME, root).path, "config.json")
    config.write_bytes(config.read_bytes().replace(b"512", b"999"))
    hub.downloads.clear()
    assert contents(brought(vm, NAME, root).path) == made.model()
    assert hub.downloads == ["config.json"]


@pytest.mark.slow
def test_a_second_run_waits_and_finishes_what_a_killed_one_began(hub, vm, root, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    hub.push(NAME, made.model())
    goes_on = threading.Event()
    hub.on_download = lambda name, content: (name != SHARD or goes_on.wait(120)) and content
    with ThreadPoolExecutor() as pool, open_vm(tmp_path / "other") as other:
        try:
            killed = pool.submit(brought, vm, NAME, root)
            wait_until(
                lambda: len(list(root.glob("models/*/*/[!.]*"))) == 5 and SHARD in hub.downloads,
                120,
            )
            waiting = pool.submit(brought, other, NAME, root)
            wait_until(lambda: "Waiting for another run" in caplog.text, 120)
            for process in processes_naming(f"weights\0{vm.transport.folder}/private"):
                os.kill(process, signal.SIGKILL)
            with pytest.raises(errors.CommandError):
                killed.result()
        finally:
            goes_on.set()
        assert contents(waiting.result().path) == made.model()
    assert sorted(hub.downloads) == sorted([*made.model(), SHARD])


@pytest.mark.slow
def test_one_gguf_of_a_repository_comes_alone(hub, vm, root):
    hub.push(NAME, {"q4/t-Q4_K_M.gguf": made.gguf(15), "t-Q8_0.gguf": made.gguf(7)})
    found = brought(vm, NAME, root, as_gguf=True, model_file="Q4_K_M")
    assert Path(found.path).read_bytes() == made.gguf(15)
    assert (hub.downloads, found.labels["quantization"]) == (["q4/t-Q4_K_M.gguf"], "q4_k_m")


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", "vm:"])
def test_a_folder_on_the_machine_stays_put_unless_it_has_links(vm, root, tmp_path, start):
    blobs, snapshot = made.write(tmp_path / "blobs", made.model()), tmp_path / "snapshot"
    found = brought(vm, f"{start}{blobs}", root)
    assert (found.path, found.cached) == (str(blobs), True)
    assert found.labels["model_revision"] == described(blobs).revision
    snapshot.mkdir()
    for name in made.model():
        (snapshot / name).symlink_to(f"../blobs/{name}")
    assert contents(brought(vm, f"{start}{snapshot}", root).path) == made.model()


@pytest.mark.slow
def test_a_folder_is_sent_to_another_machine_once(sshd, root, tmp_path):
    folder = made.write(tmp_path / "tiny", made.model() | {"optimizer.pt": b"large"})
    with open_vm(tmp_path / "vm", sshd.static_vm()) as vm:
        first, again = (brought(vm, folder, root) for _ in range(2))
    assert Path(first.path).is_relative_to(root)
    shutil.rmtree(f"{first.path}/.accelbench")
    assert (contents(first.path), first.cached, again.cached) == (made.model(), False, True)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["gs", pytest.param("s3", marks=pytest.mark.long)])
def test_a_bucket_holds_a_model_or_a_gguf(request, root, tmp_path, scheme):
    folder = made.write(tmp_path / "tiny", made.model())
    with open_vm(tmp_path / "outside") as vm:  # The lab has no way to the packages.
        for workload in ("data", "weights"):
            runtimes.on_host(vm, workload).install()
    bucket = (
        request.getfixturevalue("s3") if scheme == "s3" else request.getfixturevalue("gcs").emulator
    )
    for name, content in made.model().items():
        bucket.put(f"tiny/{name}", content)
    bucket.put("t.gguf", made.gguf())
    with open_vm(tmp_path / "vm") as vm:
        found = brought(vm, f"{scheme}://data/tiny", root)
        single = brought(vm, f"{scheme}://data/t.gguf", root, as_gguf=True)
    shutil.rmtree(f"{found.path}/.accelbench")
    assert (contents(found.path), found.cached) == (made.model(), False)
    assert found.labels["model_revision"] == described(folder).revision
    assert Path(single.path).read_bytes() == made.gguf()


@pytest.mark.slow
def test_a_gguf_is_written_once_for_each_content(vm, root, tmp_path):
    folder = made.write(tmp_path / "tiny", made.model())
    first, again = (brought(vm, folder, root, as_gguf=True) for _ in range(2))
    assert (first.cached, again.cached, first.labels["quantization"]) == (False, True, "float16")
    written = described(first.path)
    assert (written.quantization, written.shape.cache_values) == ("float16", 64)
    made.write(folder, made.model(seed=1))
    tuned = brought(vm, folder, root, as_gguf=True)
    assert described(tuned.path).revision != written.revision
    assert list(root.rglob("*.gguf")) == [Path(tuned.path)]


@pytest.mark.slow
def test_only_the_default_model_is_quantized(hub, vm, root, monkeypatch):
    monkeypatch.setattr(models, "_PINNED", {})
    hub.push(models.ON_A_CPU, made.model())
    for name, expected in ((None, "q8_0"), (models.ON_A_CPU, "float16")):
        found = brought(vm, name, root, as_gguf=True)
        assert found.labels["quantization"] == described(found.path).quantization == expected
    assert len(list(root.rglob("*.gguf"))) == 2


@pytest.mark.slow
def test_a_weight_beyond_float16_fails_the_conversion(vm, root, tmp_path):
    shapes = made.tensor_shapes()
    shapes["model.embed_tokens.weight"] = shapes.pop("model.embed_tokens.weight")
    files = {name: content for name, content in made.model().items() if "safetensors" not in name}
    files["model.safetensors"] = made.safetensors(shapes)[:-2] + b"\x00\x48"  # 131,072.
    with pytest.raises(Failure, match=r"embed_tokens\.weight has a value that float16 cannot hold"):
        brought(vm, made.write(tmp_path / "tiny", files), root, as_gguf=True)


@pytest.mark.slow
def test_the_users_python_does_the_work_or_is_told_what_it_lacks(hub, vm, root, tmp_path):
    hub.push(NAME, made.model())
    complete = f"{runtimes.on_host(vm, 'weights').folder}/bin/python"
    with open_vm(tmp_path / "complete", software=Software(workload_python=complete)) as own:
        assert described(brought(own, NAME, root, as_gguf=True).path).shape.layers == 2
    venv.create(tmp_path / "empty")
    empty = Software(workload_python=str(tmp_path / "empty/bin/python"))
    with (
        open_vm(tmp_path / "lacking", software=empty) as own,
        pytest.raises(errors.Setup.InvalidConfigurationError, match="huggingface-hub"),
    ):
        brought(own, NAME, root)


def test_a_disk_without_room_is_refused_before_anything_is_fetched(hub, tmp_path):
    vast = download.File(SHARD, 10**16, None, "")
    with pytest.raises(DataError, match=r"needs 10,000,000\.0 GB more .* --data_root"):
        download.fetch(download.Hub("main", hub.url, None, False), NAME, [vast], tmp_path)
    assert not hub.tokens


@pytest.mark.parametrize(
    ("model", "as_gguf", "expected"),
    [
        (None, False, {"huggingface_hub"}),
        (None, True, {"huggingface_hub", "gguf", "ml_dtypes", "numpy", "safetensors"}),
        ("/models/t.gguf", True, set()),
        ("vm:/models/tiny", False, set()),
        ("gs://data/tiny", False, {"crc32c", "cloud_storage"}),
    ],
)
def test_the_users_python_needs_only_what_is_used(model, as_gguf, expected):
    assert model_transfer.packages(config_of(model), as_gguf=as_gguf) == expected
