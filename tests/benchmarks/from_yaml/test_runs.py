"""YAML benchmarks, from the command to the history."""

import json
import os
import re
import shlex

import pytest

from tests.driver import ROOT, read_json_lines
from tests.lab import docker_image, gpu_machine, peers, require
from tests.lab.image import MPIS
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

LOCAL = "--cloud=Local"
VALUE = {"value": {"pattern": r"value (\S+)", "unit": "things", "better": "higher"}}
LAST = {"value": VALUE["value"] | {"result": "last"}}


def benchmark(pkb, command, **keys):
    file = pkb.write("job.yaml", {"name": "probe", "command": command, "metrics": VALUE, **keys})
    return f"--benchmark_modules={file}"


def test_the_manuals_example_as_a_sweep_and_its_ranking(pkb):
    page = (ROOT / "docs/yaml-benchmark.md").read_text()
    file, program, command = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:3]
    pkb.write("my_train.yaml", file)
    pkb.write("train.py", program)
    flags = shlex.split(command)[1:]
    assert "speed" in pkb(*flags).stdout
    assert pkb.values("loss") == pytest.approx([1, 1 / 2, 1 / 3])
    assert [(s["unit"], s["labels"]["my_train_batch"]) for s in pkb.samples("speed")] == [
        ("tokens/sec", "64")
    ] * 3

    axes = {"sizes": {"my_train_batch": [1, 8, 4096]}}
    sweep = {"flag_matrix": "sizes", "flag_matrix_defs": axes}
    sweep["flag_matrix_filters"] = {"sizes": "my_train_batch != 8"}
    config = f"--benchmark_config_file={pkb.write('sweep.yaml', {'my_train': sweep})}"
    pkb(*flags[:2], config, "--run_uri=sweep")
    ranking = json.loads(pkb("compare", "sweep", "--metric=loss", "--format=json").stdout)[
        "ranking"
    ]
    assert {str(row["flags"]["my_train_batch"]) for row in ranking} == {"1", "4096"}
    assert [row["value"] for row in ranking] == [0.5, 0.5]


def test_files_and_options_arrive_whole_and_a_secret_stays_one(pkb):
    pkb.write("job/src/deep/a.txt", "1")
    pkb.write("job/conf/b c.txt", "2")
    pkb.write("outside.txt", "3")
    keys = {"files": ["src", "conf/b c.txt", "../outside.txt"], "metrics": VALUE}
    keys["options"] = {"word": 32, "fast": False, "HF_TOKEN": None}
    keys["command"] = f"""
        echo "value $(cat src/deep/a.txt 'conf/b c.txt' outside.txt)"
        printf '%s\\n' "$word" "$fast" "$HF_TOKEN" >{pkb.folder}/seen
    """
    file = pkb.write("job/job.YML", {"name": "probe", **keys})
    word, token = "it's $(touch made); `id` \"\\\n*", "hf-Nothing-Shows-This"
    flags = [f"--probe_word={word}", "--probe_fast", f"--probe_HF_TOKEN={token}"]
    pkb(f"--benchmark_modules={file}", LOCAL, *flags)
    assert pkb.values("value") == [123]
    assert (pkb.folder / "seen").read_text() == f"{word}\ntrue\n{token}\n"
    kept = [path for path in pkb.temp_dir.rglob("*") if path.is_file()]
    assert not [path for path in kept if token.encode() in path.read_bytes()]


def test_mistakes_are_refused_before_anything_is_rented(pkb):
    assert "job.yaml:3: files[0]: there is no file" in pkb.refusal(
        benchmark(pkb, "ls", files=["x"])
    )
    clash = benchmark(pkb, "ls", name="gpu", options={"count": 1})
    assert "options.count: there is a flag --gpu_count already" in pkb.refusal(clash)
    typo = pkb.refusal(benchmark(pkb, "ls", options={"batch": 1}), "--probe_bacth=2")
    assert "Did you mean 'probe_batch'?" in typo
    assert "give it to --benchmark_modules" in pkb.refusal("--benchmark_config_file=job.yaml")


def test_a_dry_run_prices_its_expected_time(pkb):
    flags = [benchmark(pkb, "ls", expected_minutes=90), "--project=some-project", "--dry_run"]
    [run] = json.loads(pkb(*flags, "--machine_type=g2-standard-4", "--format=json").stdout)["runs"]
    assert run["expected_minutes"] >= 90
    assert run["expected_cost_usd"] > 1


@pytest.mark.parametrize(
    ("keys", "saved", "said"),
    [
        (
            {"command": "echo value 1; echo out of memory >&2; exit 3"},
            [],
            ["status 3", "of memory"],
        ),
        ({"command": "echo value 1", "setup": "echo no data; false"}, [], ["status 1", "no data"]),
        ({"command": "echo value 1 value nan"}, [1], ["the last value is NaN"]),
        ({"command": "echo value nan", "metrics": LAST}, [], ["the last value is NaN"]),
        ({"command": "true"}, [], ["metrics.value: not found", "printed nothing"]),
        (
            {"command": "echo value 1; seq 200", "metrics": VALUE | {"loss": {"json": "loss"}}},
            [1],
            ["job.yaml:3: metrics.loss: not found", "  199\n  200"],
        ),
    ],
)
def test_a_failure_says_why_and_gives_no_valid_result(pkb, keys, saved, said):
    done = pkb(benchmark(pkb, **keys), LOCAL, "--run_uri=bad", status=1)
    assert [words for words in said if words not in done.stderr] == []
    assert pkb.values("value") == saved
    assert [each["status"] for each in pkb.statuses()] == ["FAILED"]
    if saved:
        assert pkb("compare", "bad", "--metric=value").stdout.startswith("Not ranked:")


def test_set_plus_e_lets_a_command_fail(pkb):
    pkb(benchmark(pkb, "set +e; (exit 4); echo value $?"), LOCAL)
    assert pkb.values("value") == [4]


def test_the_last_match_can_stand_for_the_run(pkb):
    pkb(benchmark(pkb, "echo value 9 value 8 value 1", metrics=LAST), LOCAL, "--run_uri=r")
    [row] = json.loads(pkb("compare", "r", "--metric=value", "--format=json").stdout)["ranking"]
    assert (pkb.values("value"), row["value"]) == ([9, 8, 1], 1)


def test_builds_that_share_a_name_do_not_pass_as_the_first(pkb):
    for value, status in ((100, 0), (10, 1)):
        pkb(benchmark(pkb, f"echo value {value}"), LOCAL, "--run_uri=ci")
        done = pkb("compare", "ci", "--fail_if_worse=5", status=status)
    assert "ci ran 2 versions of probe" in done.stdout


def test_a_killed_controller_resumes_without_running_it_again(pkb):
    here = pkb.folder
    command = f"echo value 1; echo >>{here}/ran; until test -e {here}/go; do sleep 0.05; done"
    process = pkb.start(benchmark(pkb, f"{command}; echo value 2 >&2"), LOCAL, "--run_uri=r")
    wait_until((here / "ran").exists)
    process.kill()
    pkb.finish(process, status=-9)
    (here / "go").touch()
    pkb("resume", "r")
    assert (pkb.values("value"), (here / "ran").read_text()) == ([1, 2], "\n")


def test_a_worse_night_raises_an_alert_that_names_the_code(pkb):
    pkb(benchmark(pkb, "echo value 100"), LOCAL, "--run_uri=night")
    [sample] = [
        each
        for each in read_json_lines(pkb.run_folder / "perfkitbenchmarker_results.json")
        if each["metric"] == "value"
    ]
    version = pkb.samples("value")[0]["labels"]["code_version"]
    nights = [
        sample
        | {
            "run_uri": f"night{night}-0",
            "sample_uri": f"sample{night}",
            "timestamp": sample["timestamp"] - (20 - night) * 86400,
            "value": (100 if night < 17 else 70) + night % 3 / 5,
            "labels": sample["labels"].replace(version, version if night < 17 else "edited"),
        }
        for night in range(20)
    ]
    (pkb.folder / "job.yaml").unlink()
    elsewhere = f"--history_db={pkb.folder}/other.db"
    pkb(
        "history", "import", pkb.write("nights.json", "\n".join(map(json.dumps, nights))), elsewhere
    )
    assert "code_version" in pkb("regressions", elsewhere, status=3).stdout


@pytest.mark.parametrize(("launcher", "values"), [("every_host", [20, 21]), ("once", [20])])
def test_several_machines(pkb, launcher, values):
    setup = "echo $ACCELBENCH_HOST_COUNT$ACCELBENCH_HOST_INDEX >place"
    flag = benchmark(pkb, "echo value $(cat place)", setup=setup, launcher=launcher)
    pkb(flag, LOCAL, "--num_vms=2")
    assert pkb.values("value") == values


def test_mpi_ranks(pkb, monkeypatch):
    require(MPIS.exists(), "needs `make lab`")
    monkeypatch.setenv("PATH", f"{MPIS}/mpich/bin:{os.environ['PATH']}")
    in_two_writes = "printf 'value %s' $PMI_RANK; sleep 0.5; echo"
    flag = benchmark(pkb, in_two_writes, launcher="mpi", ranks_per_host=2)
    pkb(flag, LOCAL, "--probe_ranks_per_host=3")
    assert sorted(pkb.values("value")) == [0, 1, 2]
    failing = benchmark(pkb, "echo value 1; exit 7", launcher="mpi")
    assert "status 7" in pkb(failing, LOCAL, status=1).stderr


def test_torchrun_in_the_users_python(pkb):
    peers.need()
    command = 'python3 -c \'import os, torch; print("value", os.environ["RANK"])\''
    flag = benchmark(pkb, command, launcher="torchrun", ranks_per_host=2)
    pkb(flag, LOCAL, f"--workload_python={peers.FOLDER}/bin/python")
    assert sorted(pkb.values("value")) == [0, 1]


def test_gpus_are_checked_and_watched(pkb, host):
    gpu_machine.equip(host, gpus=2, has_driver=True)
    watched = "until [ $(cat $ACCELBENCH_RUN/telemetry_* | wc -l) -gt 6 ]; do sleep 0.1; done"
    flags = [benchmark(pkb, f"{watched}; echo value 1"), pkb.on_hosts(host.static_vm())]
    pkb(*flags, "--telemetry_seconds=0.2")
    assert pkb.samples("value")[0]["labels"]["nvidia_driver_version"] == gpu_machine.DRIVER
    assert pkb.values("gpu_utilization")
    assert "not fit to be measured" in pkb(*flags, "--gpu_count=4", status=1).stderr


def test_in_an_image_the_command_finds_what_setup_installed(pkb, host):
    image = docker_image.provide([host], "echo 1 >/etc/image")
    host.run("mkdir /data; echo 3 >/data/set")
    pkb.write("four", "4")
    keys = {"image": image, "mounts": "/data", "files": "four", "setup": "echo 2 >/usr/installed"}
    command = "cat /etc/image /usr/installed /data/set four | sed 's/^/value /'"
    pkb(benchmark(pkb, command, **keys), pkb.on_hosts(host.static_vm()))
    assert pkb.values("value") == [1, 2, 3, 4]
    assert pkb.samples("value")[0]["labels"]["container_image"] == image
    assert not host.run("docker ps --all --quiet; ls /usr/installed", check=False)
