"""The flags of MLPerf's scenarios, its data file, and what is comparable."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.serving import mlperf
from accelbench.benchmarks.serving.lengths import INTERACTIVE_LIMITS, SERVER_LIMITS, Lengths
from accelbench.benchmarks.serving.load_options import LoadOptions
from accelbench.benchmarks.serving.models import ModelOptions
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.settings import Software
from tests.lab import articles
from tests.mlperf.logs import save, summary

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"


@dataclass(frozen=True)
class _Options(mlperf.ScenarioOptions, LoadOptions, ModelOptions):
    pass


def _config(**options):
    rented = [SimpleNamespace(host=None)]
    return SimpleNamespace(options=_Options(**options), software=Software(), machines=rented)


def _spec(**options):
    config, here = _config(**options), SimpleNamespace(is_controller=True)
    vms = [SimpleNamespace(abilities=here)]
    return SimpleNamespace(config=config, options=config.options, run_labels={}, vms=vms)


def _workload(scale="full", limits=SERVER_LIMITS):
    return Workload(scale, Lengths(2540, 128), (), limits, mlperf.streams(scale))


_ACCURACY = {"mode": "accuracy", "dataset": "vm:/data", "model": LLAMA}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"qps": 5}, "--llm_serving_qps needs --llm_serving_scenario"),
        ({"dataset": "x"}, "--llm_serving_dataset needs --llm_serving_scenario"),
        ({"scenario": "Server", "concurrency": (4,)}, "concurrency is for a sweep"),
        ({"scenario": "Offline", "qps": 5}, "takes no --llm_serving_qps"),
        ({"scenario": "Server", "qps": 1e9}, "the limit is 10,000,000"),
        ({"scenario": "Server", "dataset": "x", "mix": "1k1k"}, "mix does not go with"),
        ({"scenario": "Server", "dataset": "x", "api": "chat"}, "no chat template"),
        ({"scenario": "Server", "dataset": "/no/such/folder"}, "No such file"),
        (_ACCURACY | {"dataset": None}, "needs MLPerf's cnn_eval.json"),
        (_ACCURACY | {"model": "Qwen/Qwen3-8B"}, "MLPerf's test of Llama 3.1 8B"),
        (_ACCURACY | {"scenario": "Server"}, "Leave out --llm_serving_scenario"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(errors.Config.InvalidValue, match=cause):
        mlperf.check(_config(**options))


def test_accuracy_mode_is_offline_with_the_scorers_packages():
    mlperf.check(config := _config(**_ACCURACY))

    assert (mlperf.step(config), mlperf.pins(config)) == ("Offline", "accuracy")
    assert mlperf.packages(config) == {"loadgen", "nltk", "rouge_score"}
    assert (mlperf.step(_config()), mlperf.packages(_config())) == ("point", set())


@pytest.mark.parametrize("is_from_windows", [False, True])
def test_a_file_or_its_folder_gives_the_longest_prompt(tmp_path, is_from_windows):
    path = articles.save(tmp_path / "cnn_eval.json")
    if is_from_windows:
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))

    for location in (path, tmp_path):
        config = _config(scenario="Server", dataset=str(location), model=LLAMA)
        assert mlperf.lengths(config) == Lengths(47, 128)
        assert [file.address for _, [file] in mlperf.other_data(config)] == [str(path)]


def test_a_bucket_is_not_read_for_its_lengths():
    config = _config(scenario="Server", dataset="gs://bucket/cnn", model=LLAMA)
    mlperf.check(config)

    assert mlperf.lengths(config) == Lengths(2540, 128)


_GOOD = json.dumps([articles.article(1), articles.article(2)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a JSON list of articles"),
        (b"[]", "not a JSON list of articles"),
        (b'[{"article": "raw", "highlights": "raw"}]', "with their `tok_input`"),
        (_GOOD.encode("utf-16"), "saved as UTF-8"),
        (_GOOD.replace("\\u00e9", "é").encode("cp1252"), "UTF-8"),
        (_GOOD[:-30].encode(), "truncated"),
        (_GOOD.replace("[2, ", "[200000, ").encode(), r"\$\[1\]\.tok_input\[0\]"),
        (_GOOD.replace('"output"', '"target"').encode(), "missing required field `output`"),
    ],
    ids=range(8),
)
def test_a_bad_data_file_is_refused_with_its_cause(tmp_path, content, cause):
    (path := tmp_path / "cnn_eval.json").write_bytes(content)
    with pytest.raises(errors.Config.InvalidValue, match=cause):
        mlperf.check(_config(scenario="Offline", dataset=str(path)))


@settings(max_examples=40)
@given(st.integers(0, len(_GOOD)), st.integers(0, 20), st.binary(max_size=4))
def test_a_damaged_data_file_is_read_or_refused(tmp_path_factory, at, lost, noise):
    path = tmp_path_factory.mktemp("data") / "cnn_eval.json"
    path.write_bytes(_GOOD[:at].encode() + noise + _GOOD[at + lost :].encode())
    try:
        outcome = mlperf.lengths(_config(dataset=str(path), model=LLAMA)).input_tokens
    except errors.Config.InvalidValue as error:
        outcome = str(error)

    assert outcome in range(1, 50) or str(path) in outcome


@pytest.mark.parametrize(
    ("options", "workload", "reason"),
    [
        ({}, {}, None),
        ({"model": "RedHatAI/Meta-Llama-3.1-8B-Instruct-FP8"}, {}, None),
        ({"model": "/models/Llama-3.1-8B-Instruct/"}, {}, None),
        ({"scenario": "Interactive"}, {"limits": INTERACTIVE_LIMITS}, None),
        ({"scenario": "Interactive"}, {}, "other limits than the rules'"),
        ({"model": "meta-llama/Llama-3.1-8B"}, {}, "another model"),
        ({"model": "someone/Llama-3.1-8B-Instruct-pruned"}, {}, "another model"),
        ({"model": None}, {}, "another model"),
        ({"model": None, "url": "http://127.0.0.1:8000"}, {}, "no --llm_serving_model"),
        ({"dataset": None}, {}, "other prompts"),
        ({"seconds": 599}, {}, "a run shorter"),
        ({}, {"scale": "short"}, "a short run"),
        ({"extra_body": '{"max_tokens": 9}'}, {}, "requests with fields"),
        ({"scenario": None}, {}, "a fixed number"),
    ],
)
def test_only_mlperfs_own_task_is_comparable(options, workload, reason):
    spec = _spec(**{"scenario": "Server", "model": LLAMA, "dataset": "x"} | options)
    found = mlperf.why_not_comparable(spec, _workload(**workload))

    assert found.startswith(reason) if reason else found is None


@pytest.mark.parametrize(
    ("model", "scale", "expected"),
    [
        (LLAMA, "full", ("llama3.1-8b", True, True, 600)),
        (LLAMA, "short", ("llama3.1-8b", True, False, 60)),
        ("meta-llama/Llama-3.1-8B", "full", (None, True, True, 600)),
        ("Qwen/Qwen3-8B", "mini", (None, False, False, 10)),
    ],
)
def test_only_llama_gets_token_ids_and_only_full_the_whole_set(tmp_path, model, scale, expected):
    path = articles.save(tmp_path / "cnn_eval.json")
    spec = _spec(scenario="Server", model=model, dataset=str(tmp_path))
    asked = mlperf.prepare(spec, _workload(scale))

    names = ("benchmark", "sends_token_ids", "sends_whole_sets", "seconds")
    assert tuple(asked[name] for name in names) == expected
    assert asked["dataset"] == str(path)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [(summary(unmet="Min duration"), "INVALID: it ran for less than"), ([], "it is empty")],
)
def test_logs_that_earn_no_score_take_the_clients_figures_away(tmp_path, lines, cause):
    save(tmp_path / "mlperf_log_summary.txt", lines)
    judged = mlperf.judge(_spec(), {"problems": [], "facts": {}, "output_tokens": 9}, tmp_path)

    assert judged.keys() == {"problems", "facts"}
    assert cause in judged["problems"][0]
