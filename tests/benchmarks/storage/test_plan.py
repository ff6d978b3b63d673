"""From flags to DLIO's settings and the size of the data, with no machine."""

import codecs
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.storage import plan, refusals, report, search, settings, sizing, target
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.workloads import STOCK
from accelbench.mlperf.storage import required_samples

GIB = 2**30


def make(scale="mini", *overrides, **options):
    return plan.make(Options(overrides=overrides, **options), scale)


class TestSizing:
    @pytest.mark.parametrize(
        ("workload", "accelerators", "gib", "files"),
        [
            ("unet3d", 1, 256, 9376),  # 5 x 256 GiB over 146,600,628 bytes is 9,375.06.
            ("unet3d", 8, 16, 28_000),
            ("resnet50", 1, 16, 599),
            ("cosmoflow", 4, 64, 121_480),
            ("bert", 1, 16, 110),
        ],
    )
    def test_the_rule(self, workload, accelerators, gib, files):
        planned = make("full", workload=workload)
        assert sizing.data_set(planned, accelerators, gib * GIB) == (files, 0)

    @given(
        st.sampled_from(list(STOCK)),
        st.sampled_from(["mini", "short", "full"]),
        st.integers(1, 64),
        st.integers(0, 64),
        st.integers(1, 512),
    )
    def test_each_trial_of_a_search_finds_enough_files(self, workload, scale, count, more, gib):
        planned = make(scale, workload=workload, evaluate=True, search_up_to=count + more)
        held = sizing.data_set(planned, count + more, gib * GIB)
        files = sizing.read(planned, count, gib * GIB, held)
        per_file, batch = planned["dataset.num_samples_per_file"], planned["reader.batch_size"]
        assert all(0 < part <= most for part, most in zip(files, held, strict=True))
        assert all(part * per_file % count == 0 for part in files)
        if scale == "full":
            least = required_samples(batch, count, gib * GIB, planned["dataset.record_length"])
            assert files.train * per_file >= least

    def test_a_subset_is_rounded_down_to_what_dlio_can_divide(self):
        planned = make(files=100, subset=50)
        assert sizing.data_set(planned, 3, GIB).train == 100
        assert sizing.read(planned, 3, GIB).train == 48

    def test_room_for_a_language_models_checkpoints(self):
        planned = make("short", workload="megatron_deepspeed")
        each = 30102 + 3 * 1_875_123_200 + 44 * 150_732_800
        size = sizing.checkpoint_bytes(planned, sizing.data_set(planned, 4, GIB), 4)
        assert size == pytest.approx(2 * 4 * each * 1.05)


class TestSettings:
    def test_a_full_run_changes_nothing(self):
        planned = make("full", accelerator="a100")
        assert (planned.file, planned.changes) == ("unet3d_a100", {})

    def test_overrides_beat_the_scale(self):
        words = ["++workload.reader.batch_size=9", "reader.sample_shuffle=off"]
        planned = make("mini", *words, "checkpoint.layer_parameters=[1, 2]")
        assert planned["reader.batch_size"] == 9
        assert planned["reader.sample_shuffle"] == "off"
        assert planned["checkpoint.layer_parameters"] == (1, 2)

    @pytest.mark.parametrize("workload", STOCK)
    @pytest.mark.parametrize("kind", sorted(set(settings.FORMATS) - {"mmap_indexed_binary"}))
    def test_each_format_finds_a_loader(self, workload, kind):
        planned = make(workload=workload, format=kind)
        refusals.check(planned, machines=1)
        assert sizing.data_bytes(planned, sizing.read(planned, 1, GIB)) < 50e6

    def test_fewer_epochs_still_end_in_a_checkpoint(self):
        assert make("full", epochs=3)["checkpoint.checkpoint_after_epoch"] == 3

    @pytest.mark.parametrize("saved", [b"", codecs.BOM_UTF8])
    def test_the_users_workload_however_it_was_saved(self, tmp_path, saved, caplog):
        text = (
            "framework: pytorch\r\ndataset: {format: npz, data_folder: x, num_files_train: 12}\r\n"
            "data_reader:\r\n  file_shuffle: off\r\n  batchsize: 3\r\n"
        )
        (tmp_path / "workload").mkdir()
        (tmp_path / "workload/mine.yaml").write_bytes(saved + text.encode())
        options = Options(workload="mine", config_dir=str(tmp_path))
        with caplog.at_level(logging.WARNING, logger=settings.__name__):
            planned = plan.make(options, "full", warns=True)
        assert planned.changes == {
            "model": "mine",
            "framework": "pytorch",
            "dataset.format": "npz",
            "dataset.num_files_train": 12,
            "reader.file_shuffle": "off",
            "reader.data_loader": "pytorch",
        }
        assert "Did you mean 'reader.batch_size'?" in caplog.text

    def test_kept_data_is_named_for_its_shape(self):
        name = target.kept_name(make("full"))
        assert name == target.kept_name(make("full", accelerator="v100", files=5, epochs=1))
        assert name == target.kept_name(make("short"))
        assert name != target.kept_name(make("full", "dataset.record_length=5"))


@pytest.mark.parametrize(
    ("planned", "is_shared", "reason"),
    [
        (make("full"), True, None),
        (make("full", "reader.read_threads=16", workload="cosmoflow"), True, None),
        (make("short"), True, "small data set"),
        (make("full", "reader.batch_size=1"), True, "changed settings: reader.batch_size"),
        (make("full", checkpoint=False), True, "workflow.checkpoint"),
        (make("full", workload="resnet50", accelerator="v100"), True, "not one of"),
        (make("full", subset=100), True, "100 files, where the rules call for 3,500"),
        (make("full", trace=True), True, "tracing"),
        (make("full"), False, "a copy of its own"),
    ],
)
def test_comparability(planned, is_shared, reason):
    found = report.why_not_comparable(planned, 1, GIB, is_shared)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ([], {"workload": "unet"}, "Did you mean 'unet3d'"),
        ([], {"workload": "bert", "accelerator": "h100"}, "no h100 profile for bert"),
        ([], {"config_dir": "/nowhere"}, "there is no /nowhere/workload/unet3d.yaml"),
        ([], {"num_accelerators": 3}, "does not divide among 2 machines"),
        ([], {"num_accelerators": 2, "search_up_to": 4}, "not both"),
        ([], {"format": "tfrecord", "loader": "pytorch"}, "cannot read tfrecord"),
        ([], {"loader": "native_dali"}, "cannot read npz"),
        ([], {"format": "mmap_indexed_binary"}, "reads no samples"),
        ([], {"generate": False}, "--nodlio_generate needs --dlio_data_dir"),
        ([], {"data_dir": "s3://bucket"}, "only with the format tfrecord"),
        ([], {"data_dir": "s3://bucket", "workload": "bert"}, "--dlio_checkpoint_dir"),
        ([], {"files": 15}, "15 training files are too few.* take 16"),
        ([], {"files": 20, "subset": 21}, "more than the 20 files"),
        (["reader.threads=2"], {}, "Did you mean 'reader.read_threads'"),
        (["reader.batch_size"], {}, "expected NAME=VALUE"),
        (["reader.batch_size=0"], {}, "at least 1"),
        (["storage.storage_type=parallel_fs"], {}, "names parallel_fs but lacks it"),
        (["train.epochs=3"], {"epochs": 4}, "disagree about train.epochs"),
        (["reader.batch_size=257"], {"loader": "tensorflow"}, "never ends an epoch"),
        (["dataset.compression=gzip"], {"format": "csv"}, "compressed csv"),
        (["reader.reader_classname=a.B"], {}, "give --dlio_plugin_dir"),
        (["reader.reader_classname=a.B"], {"plugin_dir": "/usr"}, "no a.py in /usr"),
        (["reader.data_loader_classname=a.B"], {}, "needs reader.data_loader_sampler"),
    ],
)
def test_refusals(overrides, options, message):
    def check():
        planned = make("mini", *overrides, **options)
        refusals.check(planned, machines=2)
        sizing.read(planned, 2, GIB)

    with pytest.raises(errors.BadInput, match=message):
        check()


@given(st.integers(1, 8), st.integers(1, 100), st.integers(0, 900))
def test_the_search_finds_the_most_in_few_trials(step, multiple, capacity):
    limit, trials = step * multiple, []
    while count := search.next_count(trials, step, limit):
        assert count % step == 0
        assert count <= limit
        trials.append([count, count <= capacity])
    assert search.best(trials) == min(limit, capacity - capacity % step)
    assert len(trials) <= 2 * multiple.bit_length()
