"""The keys that a trainer needs: pinned packages, labels, scales and `trains`."""

import os
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors, metrics
from accelbench.benchmarks.from_yaml import requirements
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B
from accelbench.benchmarks.training.metrics import BY_TOKENS
from tests.benchmarks.from_yaml.test_definition import read
from tests.benchmarks.from_yaml.test_runs import LOCAL, benchmark
from tests.driver import ROOT
from tests.lab import replay

TRAINS = {"model": "llama31_8b", "precision": "bfloat16", "batch_size": 16}
SPEED = {"pattern": r"speed (\S+)", "skip": 1}


def trains(**keys):
    return TRAINS | {"tokens_per_second": {"json": "speed"}} | keys


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"trains": trains(model="llama2")}, "'llama2' is not allowed"),
        ({"trains": trains(precision="bf16")}, "'bf16' is not allowed"),
        ({"trains": trains(batch_size="$batch")}, "no option or label 'batch'"),
        ({"trains": trains(devices=0)}, "at least 1"),
        ({"trains": {"model": "llama31_8b"}}, "precision: this key is required"),
        ({"trains": TRAINS}, "either `tokens_per_second` or"),
        ({"trains": trains(), "metrics": "{tokens_per_second: {json: a}}"}, "`trains` gives"),
        ({"trains": trains(tokens_per_second={"json": "a", "unit": "k"})}, "unknown key 'unit'"),
        ({"trains": trains(), "labels": "{engine: '(a)'}"}, "`trains` gives a label"),
        ({"trains": trains(), "options": "{LLAMA_LAYERS: 4}"}, "`trains` sets this variable"),
        ({"labels": "{team: ml}"}, "fixed value goes in --metadata"),
        ({"labels": "{version: '(a)(b)'}"}, "it has 2 groups"),
        ({"labels": "{machine_type: '(a)'}"}, "has this name"),
        ({"labels": "{scale: '(a)'}"}, "has this name"),
        ({"scales": "[tiny]"}, "'tiny' is not allowed"),
        ({"needs": "{accelerator: npu}"}, "'npu' is not allowed"),
        ({"machines": "a3-highgpu-8g"}, "expected a map"),
        ({"python": "3.12"}, "it is the Python for `requirements`"),
        ({"python": "python3", "requirements": "r.txt"}, "expected a version"),
        ({"requirements": "r.txt"}, "there is no file"),
        ({"requirements": "[numpy]"}, "expected the name of a file"),
        ({"requirements": "{cuda: r.txt}"}, "cuda"),
        ({"requirements": "r.txt", "image": "python"}, "either `requirements` or `image`"),
        ({"options": "{steps: {default: 1, minimum: 2}}"}, "at least 2"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, keys, cause):
    with pytest.raises(errors.BadInput, match=rf"job.yaml:\d.*{cause}"):
        read(tmp_path, **keys)


@pytest.mark.parametrize(
    ("machines", "line", "cause"),
    [
        ("GCP: {machine: g2-standard-8}", 2, "Did you mean 'machine_type'"),
        ("machine_type: g2-standard-8", 2, "'machine_type' is not allowed"),
        ("AWS: {machine_type: g6.xlarge}", 1, "no entry for GCP"),
    ],
)
def test_a_mistake_in_the_machines_is_refused_with_its_line(tmp_path, machines, line, cause):
    read(tmp_path, machines=f"\n  {machines}")
    with pytest.raises(errors.BadInput, match=rf"job.yaml:{line}: .*{cause}"):
        replay.planned("--project=p", f"--benchmark_modules={tmp_path}/job.yaml")


def test_pins_as_uv_and_pip_write_them():
    text = "# uv\r\na==1 \\\r\n  --hash=sha256:0 \\\n  --hash=sha256:1\n  # via b\n"
    text += "b[x]==2.0+cpu ; os_name == 'posix' # c"
    assert requirements.parse(text, "r.txt") == [
        "a==1 --hash=sha256:0 --hash=sha256:1",
        "b[x]==2.0+cpu ; os_name == 'posix'",
    ]


@pytest.mark.parametrize("line", ["numpy", "numpy>=2", "numpy==2.*", "-r more.txt", "-e ."])
def test_what_is_no_pin_is_refused_with_its_line(line):
    with pytest.raises(errors.BadInput, match=r"r\.txt:2: expected NAME==VERSION"):
        requirements.parse(f"a==1\n{line}\n", "r.txt")


@given(st.lists(st.sampled_from(["a", "==", "1", " ", "\\", "\n", "#", ";", "-r", "\r"])))
def test_any_text_gives_pins_or_a_refusal(parts):
    try:
        pins = requirements.parse("".join(parts), "r.txt")
    except errors.BadInput:
        return
    assert requirements.parse("\n".join(f"{pin} # c" for pin in pins), "r.txt") == pins


@pytest.mark.slow
def test_pinned_packages_are_installed_once_for_each_content(pkb):
    (pkb.folder / "wheels").mkdir()
    for n in (1, 2):
        with zipfile.ZipFile(pkb.folder / f"wheels/tool-{n}-py3-none-any.whl", "w") as files:
            info = f"tool-{n}.dist-info"
            files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tool\nVersion: {n}")
            files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
            files.writestr(f"{info}/RECORD", "")
            files.writestr("tool.py", f"print('value {n}')")
    flags = [benchmark(pkb, "python3 -m tool", requirements="r.txt"), "--workload_wheels=wheels"]
    for version, builds in [(1, True), (1, False), (2, True)]:
        pkb.write("r.txt", f"tool=={version}")
        done = pkb(*flags, LOCAL)
        assert ("Building the probe environment" in done.stderr) == builds
        assert f" {version} things" in done.stdout


@pytest.mark.slow
def test_a_users_trainer_gets_our_samples(pkb):
    command = "printf 'speed %s\\n' 1 100 300; echo value 1; echo release 2.10"
    keys = {"trains": TRAINS | {"tokens_per_second": SPEED}, "labels": {"v": r"release (\S+)"}}
    pkb(benchmark(pkb, command, **keys), LOCAL)
    [speed] = pkb.samples("tokens_per_second")
    assert speed["value"] == pytest.approx(150)  # As many tokens at 100 as at 300.
    expected = {"engine": "probe", "v": "2.10", "parameters": str(LLAMA31_8B.parameters)}
    assert speed["labels"].items() >= expected.items()
    assert pkb.values("projected_time_to_train")
    assert metrics.ranking_of("probe", speed["labels"]) == [[BY_TOKENS]]


@pytest.mark.slow
@pytest.mark.parametrize("skip", [1, 2])
def test_a_speed_alone_will_do_and_warm_up_in_it_is_pointed_out(pkb, skip):
    speed = {"tokens_per_second": SPEED | {"skip": skip}, "batch_size": "${batch}"}
    keys = {"trains": TRAINS | speed, "options": {"batch": 32}, "metrics": None}
    said = pkb(benchmark(pkb, "printf 'speed %s\\n' 1 1 90 100 110", **keys), LOCAL).stderr
    assert ("96% below that of the median" in said) == ("raise `skip`" in said) == (skip == 1)
    assert pkb.samples("tokens_per_second")[0]["labels"]["train_batch_size"] == "32"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("speed 1 release 1", "no match is left after those to skip"),
        ("speed 1 speed 0 speed 1 release 1", "0.0 is no speed"),
        ("speed 1 speed 1", "labels.v: not found in the output"),
    ],
)
def test_a_trainer_without_a_whole_result_fails(pkb, printed, cause):
    keys = {"trains": TRAINS | {"tokens_per_second": SPEED}, "labels": {"v": r"release (\S+)"}}
    assert cause in pkb(benchmark(pkb, f"echo value 1 {printed}", **keys), LOCAL, status=1).stderr
    assert not pkb.samples("tokens_per_second")


@pytest.mark.slow
def test_a_plugin_registers_a_yaml_file(pkb):
    entries = "".join(f"{name} = other:{name}.yaml\n" for name in ("mine", "misnamed", "lost"))
    pkb.write("site/other-1.dist-info/entry_points.txt", f"[accelbench.benchmarks]\n{entries}")
    pkb.write("site/other/__init__.py", "")
    file = {"name": "mine", "command": "echo $n", "options": {"n": 1}, "description": "Its own."}
    for name in ("mine", "misnamed"):
        pkb.write(f"site/other/{name}.yaml", file | {"metrics": {"n": {"pattern": r"(\d)"}}})
    env = os.environ | {"PYTHONPATH": f"{ROOT}:{pkb.folder}/site"}
    assert "its name is 'mine'" in pkb.refusal("--benchmarks=misnamed", LOCAL, env=env)
    assert "The plug-in other cannot give 'lost'" in pkb.refusal("--benchmarks=lost", env=env)
    assert "Its own." in pkb("list", env=env).stdout
    pkb("--benchmarks=mine", "--mine_n=7", LOCAL, env=env)
    assert pkb.values("n") == [7]
