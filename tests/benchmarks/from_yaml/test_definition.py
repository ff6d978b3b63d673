"""What a YAML benchmark's file may say, and how its scripts are run."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.from_yaml import definition, options
from accelbench.benchmarks.from_yaml.script import Script
from accelbench.config.tree import Node

GOOD = {"name": "job", "command": "echo 1", "metrics": "{speed: {pattern: '(1)'}}"}


def read(tmp_path, **keys):
    """The keys that are given come first, from line 1 on."""
    entries = keys | {key: value for key, value in GOOD.items() if key not in keys}
    path = tmp_path / "job.yaml"
    path.write_text(
        "".join(f"{key}: {text}\n" for key, text in entries.items() if text is not None)
    )
    defined = definition.read(path)
    defined.check()
    return defined


@pytest.mark.parametrize(
    ("keys", "line", "cause"),
    [
        ({"name": None}, 1, "'name' is required"),
        ({"name": "my-job"}, 1, "letters, digits and _"),
        ({"command": None}, 1, "command: this key is required"),
        ({"command": "' '"}, 1, "command: it is empty"),
        ({"command": "[python3, train.py]"}, 1, "got a list"),
        ({"command": "|\n  for x in 1 2; do\n  echo $x"}, 1, "unexpected end of file"),
        ({"setup": 'echo "half'}, 1, "setup: bash cannot read it"),
        ({"comand": "x"}, 1, "Did you mean 'command'?"),
        ({"launcher": "torch_run"}, 1, "Did you mean 'torchrun'?"),
        ({"ranks_per_host": 2}, 1, "needs the launcher torchrun or mpi"),
        ({"image": "--privileged"}, 1, "expected an image"),
        ({"mounts": "[data]"}, 1, "must start with /"),
        ({"expected_minutes": 0}, 1, "more than 0"),
        ({"files": "\n- job.yaml\n- trian.py"}, 3, "there is no file or folder"),
        ({"files": "'*.py'"}, 1, "a pattern is not expanded"),
        ({"files": "\n- /a/x.py\n- ../x.py"}, 3, "it would replace /a/x.py"),
        ({"options": "\n  a: 1\n  batch-size: 2"}, 3, "only letters, digits and _"),
        ({"options": "{SECONDS: 5}"}, 1, "sets this variable"),
        ({"options": "{sizes: [1, 2]}"}, 1, "got a list"),
        ({"options": "{kind: {default: c, choices: [a, b]}}"}, 1, "'c' is not allowed"),
        ({"metrics": "{}"}, 1, "metrics: this key is required"),
        ({"metrics": "[speed]"}, 1, "expected a map"),
        ({"metrics": "\n  a: {json: a}\n  b: {unit: s}"}, 3, "either `pattern` or `json`"),
        ({"metrics": "{a: {json: a, pattern: (a)}}"}, 1, "either `pattern` or `json`"),
        ({"metrics": "\n  a:\n    pattern: '(\\d+'"}, 3, "not a regular expression"),
        ({"metrics": "{a: {pattern: 'speed \\d+'}}"}, 1, "it has 0 groups"),
        ({"metrics": "{a: {pattern: '(\\d+(\\.\\d+)?)'}}"}, 1, "it has 2 groups"),
        ({"metrics": "{a: {json: a, better: high}}"}, 1, "Did you mean 'higher'?"),
        ({"metrics": "{cost: {json: a}}"}, 1, "adds a metric of this name itself"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, keys, line, cause):
    with pytest.raises(errors.BadInput) as caught:
        read(tmp_path, **keys)
    assert str(caught.value).startswith(f"{tmp_path}/job.yaml:{line}: ")
    assert cause in str(caught.value)


def test_defaults_reach_the_command_as_they_were_typed(tmp_path):
    typed = [
        "32",
        "3.10",
        "007",
        "1e-3",
        "0.5",
        "no",
        "on",
        "1_000",
        "0x10",
        "12:30",
        "true",
        "nan",
    ]
    block = "".join(f"\n  o{index}: {text}" for index, text in enumerate(typed))
    declared = read(tmp_path, options=f"{block}\n  unset:").options
    assert list(options.variables(declared, {}).values()) == [*typed, ""]
    assert (declared["o0"].default, declared["o4"].default) == (32, 0.5)  # For a matrix's filter.


@given(
    st.text(st.characters(exclude_characters="\0"))
    | st.from_regex(r"[-+ \d._e]{1,6}", fullmatch=True)
)
def test_any_text_comes_through_a_flag_unchanged(text):
    declared = options.read(Node({"batch": 32}), prefix="job_")
    value = declared["batch"].read(Node(text, "--job_batch"))
    assert options.variables(declared, {"job_batch": value}) == {"batch": text}


def test_the_code_version_follows_scripts_and_sources_and_not_caches(tmp_path):
    (tmp_path / "src/__pycache__").mkdir(parents=True)

    def digest(file, content, **keys):
        (tmp_path / "src" / file).write_text(content)
        return read(tmp_path, files="src", **keys).digest()

    first = digest("a.py", "1")
    assert digest("__pycache__/a.pyc", "x") == first
    assert len({first, digest("a.py", "2"), digest("a.py", "1", setup="ls")}) == 3


@pytest.mark.parametrize(
    ("text", "status", "printed"),
    [
        ("echo a; (exit 3); echo b", 3, "a\n"),
        ("(echo a; exit 4) | cat", 4, "a\n"),
        ("train() { (exit 5); echo b; }; train", 5, ""),
        ("false && echo a", 1, ""),
        ("yes | head -1; echo b", 0, "y\nb\n"),
        ("word=$(yes | head -1); echo $word", 0, "y\n"),
        ("first() { yes | head -1; }; first; echo b", 0, "y\nb\n"),
        ("bash -c 'kill -PIPE $$'; echo b", 141, ""),
        ("yes | head -1", 0, "y\n"),
        ("yes | head -1 && echo b", 141, "y\n"),
        ("yes | (head -1; exit 6); echo b", 6, "y\n"),
        ("set -- a; yes | head -1; false || echo $1", 0, "y\na\n"),
    ],
)
def test_no_failure_within_a_script_is_hidden(text, status, printed):
    done = subprocess.run(Script.read(Node(text, "command")).argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, printed)
