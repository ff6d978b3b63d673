"""Submissions, from local git repositories whose launchers replay published logs."""

import gzip
import json
import re
import shutil
import subprocess

import pytest
import yaml

from accelbench.benchmarks.vendors import description
from tests.driver import ROOT
from tests.forked import ForkedPkb
from tests.lab import apt, gpu_machine, require_programs
from tests.lab.gcp.server import Gcp
from tests.lab.hosts import DROPPED
from tests.lab.image import WHEELS
from tests.lab.sshd import free_port
from tests.lab.storage import Emulator, Proxy
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

MLPERF = "--benchmarks=mlperf"
NO_IMAGE = [MLPERF, "--mlperf_implementation=nvidia", "--project=my-project", "--dry_run"]
NVIDIA = [*NO_IMAGE, "--container_image=registry.example.com/trainer:1"]
OWN = [MLPERF, "--mlperf_implementation=own.yaml"]
LOCAL = [*OWN, "--cloud=Local"]
AWKWARD = "a b,'c' \"d\" $(touch /tmp/never) `e` {seed}\nf"
RECORDS = ("train.rec", "train.idx", "val.rec", "val.idx")


def commit(repository, files):
    """Adds a later commit too, which a pinned fetch must not get."""
    require_programs("git")

    def git(*arguments):
        identity = ["-c", "user.name=lab", "-c", "user.email=lab@example.com"]
        return subprocess.check_output(["git", "-C", repository, *identity, *arguments], text=True)

    repository.mkdir(parents=True)
    git("init", "--quiet")
    git("config", "uploadpack.allowFilter", "true")
    git("config", "uploadpack.allowAnySHA1InWant", "true")
    git("commit", "--quiet", "--allow-empty", "--message=earlier")
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
        (repository / name).chmod(0o755)
    git("add", ".")
    git("commit", "--quiet", "--message=pinned")
    pinned = git("rev-parse", "HEAD").strip()
    git("rm", "--quiet", "-r", ".")
    git("commit", "--quiet", "--message=later")
    return pinned


@pytest.fixture
def published(corpus, tmp_path):
    """A set of ResNet logs of round 2.0, as 1.txt to 5.txt. The second missed its target."""
    folder = tmp_path / "published"
    folder.mkdir()
    for number, path in enumerate(sorted(corpus.glob("training/v2.0/inspur*/resnet/*.gz")), 1):
        (folder / f"{number}.txt").write_bytes(gzip.decompress(path.read_bytes()))
    return folder


def seconds_of(path):
    stamps = {
        key: int(re.search(rf'"time_ms": (\d+),[^\n]*"key": "{key}"', path.read_text())[1])
        for key in ("run_start", "run_stop")
    }
    return pytest.approx((stamps["run_stop"] - stamps["run_start"]) / 1000)


@pytest.fixture
def describe(pkb, published):
    """Writes own.yaml, for a submission that needs neither a GPU nor a container."""
    files = {
        "code/train.sh": 'cat "$DATA/$SEED.txt" >"$OUT/run.log"\n',
        "code/small.sh": "export RATE=1 DOUBLE=$((${BATCH:-1} * 2))\n",
        "elsewhere/big": "",
    }
    entry = {
        "benchmark": "resnet",
        "round": "v2.0",
        "repository": f"file://{pkb.folder}/repository",
        "commit": commit(pkb.folder / "repository", files),
        "folder": "code",
        "accelerator": "none",
        "command": ["bash", "train.sh"],
        "logs": "*.log",
        "environment": {"DATA": str(published), "SEED": "{seed}", "OUT": "{logs}"},
    }

    def write(environment=(), **changes):
        changes["environment"] = entry["environment"] | dict(environment)
        pkb.write("own.yaml", {"submissions": [entry | changes]})
        return entry

    return write


class TestTheTable:
    def test_every_round_of_pkb_has_its_models(self):
        rows = description.read(description.locate("nvidia"))
        for version in ("1.0", "1.1", "2.0", "2.1", "3.0", "3.1"):
            ours = [row for row in rows if row.round == version]
            assert {"resnet", "unet3d", "maskrcnn", "bert"} <= {row.benchmark for row in ours}
            assert len({row.commit for row in ours}) == 1
            for row in ours:
                assert row.repository.endswith(f"training_results_v{version}.git")
                assert row.folder.startswith(f"NVIDIA/benchmarks/{row.benchmark}/")

    def test_no_row_builds_an_image_or_counts_on_a_dgxs_cpus(self):
        for row in description.read(description.locate("nvidia")):
            assert row.has_image
            assert not row.dockerfile
            assert row.made_for
            assert row.environment["DGXSOCKETCORES"] == "{cores_per_socket}"
            assert row.clear_caches == (row.environment.get("CLEAR_CACHES") == "0")
            assert row.clear_caches or row.batch_script

    def test_without_an_image_it_points_to_nvidias_instructions(self, pkb):
        said = pkb.refusal(*NO_IMAGE, "--mlperf_benchmark=unet3d")
        assert "unet3d v2.0 needs --container_image" in said
        assert "README in NVIDIA/benchmarks/unet3d/implementations/mxnet of https://" in said

    @pytest.mark.parametrize("config", ["config_DGXA100.sh", "config_DGXH100.sh"])
    def test_a_named_config_may_run_on_another_gpu(self, pkb, config):
        flags = ["--mlperf_training_version=v3.1", "--mlperf_data_dir=vm:/data"]
        assert "a2-highgpu-8g" in pkb(*NVIDIA, *flags, f"--mlperf_config={config}").stdout

    def test_pkbs_spelling_and_default_round(self):
        assert str(description.choose("nvidia", "mask", None)) == "maskrcnn v2.0"

    def test_unet3d_takes_its_data_from_the_catalogue(self, pkb):
        plan = pkb(*NVIDIA, "--mlperf_benchmark=unet3d", "--format=json").stdout
        assert json.loads(plan)["runs"][0]["requests"]

    def test_a_dry_run_asks_no_bucket(self, pkb, monkeypatch):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{free_port()}")
        assert "mlperf0" in pkb(*NVIDIA, "--mlperf_data_dir=gs://absent/records").stdout

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("--mlperf_benchmark=gpt3", "nvidia has no gpt3. It has: bert, deepseekv3_671b"),
            ("--mlperf_benchmark=dlrm --mlperf_training_version=v3.1", "one for: v1.0, v1.1"),
            ("--mlperf_training_version=v5.1", "nvidia has no resnet for v5.1"),
            ("--mlperf_training_version=v9", "is no round"),
            ("--tpu_type=v6e-8", "does not run on a TPU"),
            ("--num_vms=2", "runs on one host, not on 2"),
            ("--machine_type=n1-standard-8", "n1-standard-8 has none"),
            ("--machine_type=a2-highgpu-4g", "set up for 8 GPUs, and a2-highgpu-4g has 4"),
            ("--machine_type=n1-standard-8 --gpu_type=t4 --gpu_count=2", "has 2"),
            ("--cloud=Slurm --gpu_count=8", "needs Docker"),
            ("--machine_type=a3-highgpu-8g", "made for A100 GPUs, and a3-highgpu-8g has H100"),
            ("--mlperf_training_version=v3.1", "made for H100 or H200 GPUs, and a2-highgpu-8g"),
            ("--scale=mini", "only at --scale=full"),
            ("", "holding train.rec, train.idx"),
            ("--mlperf_data_dir=https://example.com/x", "expected gs://"),
            ("--mlperf_resnet_batch_size=8", "takes its settings from --mlperf_env"),
            ("--mlperf_env=A-B=1", "cannot be the name of a variable"),
            ("--mlperf_env=NOT_EXPORTED", "NOT_EXPORTED is not set here"),
            ("--mlperf_config=../x.sh", "expected a relative path"),
            ("--mlperf_implementation=nvida", "expected ours, nvidia or a YAML file"),
            ("--mlperf_implementation=ours --mlperf_env=A=1", "--mlperf_env does not apply"),
        ],
    )
    def test_what_cannot_work_is_refused_before_provisioning(self, pkb, flags, message):
        assert message in pkb.refusal(*NVIDIA, *flags.split())

    def test_a_round_alone_chooses_no_vendor(self, pkb):
        done = pkb(MLPERF, "--cloud=Local", "--dry_run", "--mlperf_training_version=v3.1")
        assert "Ignoring --mlperf_training_version" in done.stderr

    def test_another_config_may_take_another_number_of_gpus(self, pkb):
        flags = ["--machine_type=a2-highgpu-4g", "--mlperf_config=config_DGXA100_4gpu.sh"]
        assert "a2-highgpu-4g" in pkb(*NVIDIA, *flags, "--mlperf_data_dir=vm:/data").stdout

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("", "needs a TPU"),
            ("--tpu_type=v5p-8", "made for --tpu_type=v5p-1024, not v5p-8"),
            ("--tpu_type=v5p-1024", "needs --mlperf_env=BASE_OUTPUT_DIRECTORY=... --mlperf_env="),
        ],
    )
    def test_googles_needs_its_slice_and_its_buckets(self, pkb, flags, message):
        google = ["--mlperf_implementation=examples/google_tpu.yaml", "--mlperf_benchmark=gpt3"]
        assert message in pkb.refusal(*NO_IMAGE, *google, *flags.split())


class TestDescriptions:
    GOOD = f"""\
submissions:
  - benchmark: resnet
    round: 2.0
    repository: /srv/code
    commit: {"1" * 40}
    command: ./train
"""

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("resnet", "resnt", ":2: submissions[0].benchmark: v2.0 has no 'resnt'. Did you mean"),
            ("2.0", "2.5", ":3: submissions[0].round: '2.5' is no round"),
            ("/srv/code", "--upload-pack=x", ":4: submissions[0].repository: expected a git"),
            ("/srv/code", "https://me:pw@example.com/x", ":4: submissions[0].repository: leave"),
            ("1" * 40, "main", ":5: submissions[0].commit: expected all 40 digits"),
            ("command: ./train", "logs: x", "submissions[0]: the key 'command' is required"),
            ("command:", "batch_script: run.sub\n    command:", "or `batch_script`, not both"),
            ("submissions", "submission", "expected a list under the key 'submissions'"),
        ],
    )
    def test_a_wrong_value_is_named_with_its_line(self, pkb, old, new, message):
        pkb.write("own.yaml", self.GOOD.replace(old, new))
        assert message in pkb.refusal(*LOCAL)

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ("imag: x", "Did you mean 'image'?"),
            ("folder: ../x", "expected a relative path"),
            ("logs: '*.log'", "no variable of `environment` holds {logs}"),
            ("environment: {A: '{sed}'}", "unknown placeholder {sed}. Did you mean 'seed'?"),
            ("environment: {A: {data}}", "A placeholder needs quotes"),
            ("environment: {A B: 1}", "cannot be the name of a variable"),
            ("dockerfile: D\n    image: x", "not both"),
            ("batch_script: ../run.sub", "expected a relative path"),
        ],
    )
    def test_a_wrong_key_is_named_with_its_line(self, pkb, line, message):
        pkb.write("own.yaml", f"{self.GOOD}    {line}\n")
        said = pkb.refusal(*LOCAL)
        assert "own.yaml:7: " in said
        assert message in said

    def test_the_manuals_example_is_valid(self, pkb):
        page = (ROOT / "docs/vendors.md").read_text()
        path = pkb.write("own.yaml", re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
        assert [str(each) for each in description.read(path)] == ["resnet v3.1"]


class TestOnThisMachine:
    def test_a_set_earns_the_published_score(self, pkb, describe, published):
        entry = describe(published=True)
        pkb(*LOCAL, "--mlperf_runs=official")
        assert pkb.values("time_to_train") == [seconds_of(published / f"{n}.txt") for n in "1345"]
        middle = sorted(pkb.values("time_to_train"))[1:]  # The miss counts as the slowest.
        [score] = pkb.samples("score")
        factor = float(score["labels"]["scaling_factor"])
        assert score["value"] == pytest.approx(factor * sum(middle) / 180, 1e-4)
        expected = {"scale": "full", "comparable": "True", "version": "v2.0", "ruleset": "2.0.0"}
        expected["submission_commit"] = entry["commit"]
        assert score["labels"].items() >= expected.items()

    def test_settings_stay_text_and_win_over_the_config(self, pkb, describe, monkeypatch):
        seen = pkb.folder / "seen"
        command = f'printf "%s|" "$RATE" "$DOUBLE" "$KEY" $(ls ..) >{seen}; bash train.sh'
        describe(config="small.sh", command=command, published=True)
        monkeypatch.setenv("KEY", "hunter2")
        settings = [f"RATE={AWKWARD}", "BATCH=21", "KEY"]
        pkb(*LOCAL, *(f"--mlperf_env={each}" for each in settings))
        assert seen.read_text() == f"{AWKWARD}|42|hunter2|code|"
        labels = pkb.samples("time_to_train")[0]["labels"]
        assert labels["comparable"] == "False"
        assert labels["not_comparable_reason"] == "changed settings: BATCH, KEY, RATE"
        kept = [path for path in pkb.temp_dir.rglob("*") if path.is_file()]
        assert not [path for path in kept if b"hunter2" in path.read_bytes()]

    def test_the_cpus_are_this_machines(self, pkb, describe):
        seen = pkb.folder / "seen"
        cpus = {"CPUS": "{sockets} {cores_per_socket} {threads_per_core}"}
        describe(cpus, command=f'echo "$CPUS" >{seen}; bash train.sh')
        pkb(*LOCAL)
        lscpu = subprocess.check_output(["lscpu"], text=True, env={"LC_ALL": "C"})
        keys = ("Socket(s)", "Core(s) per socket", "Thread(s) per core")
        assert seen.read_text().split() == [
            re.search(rf"{re.escape(key)}: +(\d+)", lscpu)[1] for key in keys
        ]

    def test_caches_that_were_not_cleared_spoil_the_comparison(self, pkb, describe):
        describe(clear_caches=True, published=True)
        pkb(*LOCAL)
        reason = pkb.samples("time_to_train")[0]["labels"]["not_comparable_reason"]
        assert reason == "the page cache could not be cleared first"

    def test_the_log_is_taken_from_the_host_that_wrote_it(self, pkb, describe, published):
        command = 'if [ "$PLACE" = 1/2 ]; then cat "$DATA/3.txt"; else echo waiting; fi'
        describe({"PLACE": "{rank}/{hosts}", "SEED": "x"}, command=command, logs=None)
        pkb(*LOCAL, "--num_vms=2")
        [sample] = pkb.samples("time_to_train")
        assert sample["value"] == seconds_of(published / "3.txt")
        assert sample["labels"]["comparable"] == "False"
        assert float(sample["labels"]["seed"]) == pkb.values("seed")[0]

    def test_data_is_checked_first_and_read_where_it_lies(self, pkb, describe, published):
        describe({"DATA": "{data}"}, data_files=["1.txt", "*.idx"])
        assert "has no *.idx" in pkb.refusal(*LOCAL, "--mlperf_data_dir=published")
        (published / "train.idx").touch()
        pkb(*LOCAL, "--mlperf_data_dir=published")
        assert pkb.values("time_to_train") == [seconds_of(published / "1.txt")]

    def test_data_on_the_machine_is_checked_there(self, pkb, describe, published):
        describe({"DATA": "{data}"}, data_files=["*.txt", "*.idx"])
        said = pkb(*LOCAL, f"--mlperf_data_dir=vm:{published}", status=1).stderr
        assert "has no *.idx, which resnet v2.0 reads" in said

    def test_a_wrong_image_is_found_before_data_is_copied(self, lab, pkb, describe, monkeypatch):
        describe({"DATA": "{data}"}, image="mistyped")
        client = '#!/bin/sh\ncase $1 in image | pull) echo "No such image" >&2; exit 1; esac\n'
        pkb.write("docker", client).chmod(0o755)
        monkeypatch.setenv("PATH", str(pkb.folder), prepend=":")
        with Emulator() as emulator, Proxy(emulator) as proxy:
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.endpoint)
            emulator.put("logs/1.txt", b"some data")
            done = pkb(*LOCAL, f"--mlperf_data_dir=gs://{emulator.bucket.name}/logs", status=1)
        assert "No such image" in done.stderr
        assert not pkb.samples("staging_rate")

    def test_a_failed_launcher_leaves_its_log_and_no_time(self, pkb, describe):
        describe(command="bash train.sh; echo out of memory >&2; exit 7")
        said = pkb(*LOCAL, status=1).stderr
        assert "exit 7'` failed with exit status 7" in said
        assert "out of memory" in said
        assert "run_start" in (pkb.run_folder / "mlperf0/result_0.txt").read_text()
        assert not pkb.samples("time_to_train")

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"command": "true"}, "wrote no *.log"),
            ({"command": 'grep -v run_stop "$DATA/1.txt" >"$OUT/a.log"'}, "has no run_stop"),
            ({"folder": "absent"}, "has no folder absent"),
            ({"config": "small.s"}, "has no code/small.s. It has: small.sh"),
            ({"commit": "a" * 40}, "a" * 40),
            ({"config": "small.sh", "expect": {"DOUBLE": "{hosts}"}}, "has DOUBLE=2, and these"),
        ],
    )
    def test_what_only_the_machine_can_tell(self, pkb, describe, changes, message):
        describe(**changes)
        assert message in pkb(*LOCAL, status=1).stderr
        assert not pkb.samples("time_to_train")

    def test_a_run_is_rejoined_after_the_controllers_death(self, pkb, describe, sshd, published):
        starts, go = pkb.folder / "starts", pkb.folder / "go"
        wait = f"for _ in $(seq 600); do test -e {go} && break; sleep 0.1; done"
        describe(command=f"test -t 0 && echo >>{starts}; {wait}; bash train.sh", terminal=True)
        hosts = pkb.on_hosts(sshd.static_vm(install_packages=False), name="mlperf")
        process = pkb.start(*OWN, hosts, "--run_uri=again")
        wait_until(lambda: process.poll() or starts.exists(), 60)
        process.kill()
        pkb.finish(process, status=-9)
        go.touch()
        pkb("resume", "again")
        assert pkb.values("time_to_train") == [seconds_of(published / "1.txt")]
        assert starts.read_text() == "\n"


def lend_git(host, arguments='"$@"'):
    """This machine's, which is quicker than installing one."""
    host.run("mkdir /opt/git")
    for name in ("git", "git-upload-pack"):
        shutil.copy(shutil.which("git"), host.path(f"/opt/git/{name}"))
    script = f"#!/bin/bash\nGIT_EXEC_PATH=/opt/git exec /opt/git/git {arguments}\n"
    apt.put(host, "/usr/local/bin/git", script)


def test_on_a_two_host_tpu_slice_with_data_from_a_bucket(tmp_path, lab, published, monkeypatch):
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    script = '#!/bin/sh\ntest -s "$DATA/1.txt" || exit\ntest $PLACE != 1/2/4 || cat "$DATA/1.txt"\n'
    entry = {
        "benchmark": "resnet",
        "round": "v2.0",
        "repository": "/srv/results",
        "commit": commit(tmp_path / "results", {"train": script}),
        "command": ["./train"],
        "environment": {"DATA": "{data}", "PLACE": "{rank}/{hosts}/{devices}"},
        "accelerator": "tpu",
        "made_for": "v4-16",
    }

    def on_boot(host, machine):
        lend_git(host)
        shutil.copytree(tmp_path / "results", host.path("/srv/results"))
        host.run("printf '[safe]\\ndirectory = *\\n' >/etc/gitconfig")

    with Gcp(lab) as gcp, Emulator() as emulator, Proxy(emulator) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.endpoint)
        emulator.put("logs/1.txt", (published / "1.txt").read_bytes())
        gcp.on_boot = on_boot
        pkb = ForkedPkb(tmp_path, lab, gcp.flags)
        pkb.write("own.yaml", {"submissions": [entry]})
        data = [
            f"--mlperf_data_dir=gs://{emulator.bucket.name}/logs",
            f"--workload_wheels={WHEELS}",
        ]
        try:
            pkb(*OWN, "--cloud=GCP", "--tpu_type=v4-16", *data)
        finally:
            pkb.stop_all()
        assert gcp.holdings() == []
    assert pkb.values("time_to_train") == [seconds_of(published / "1.txt")]
    assert len(pkb.samples("staging_rate")) == 2


class TestInDocker:
    @pytest.fixture
    def machine(self, host):
        gpu_machine.equip(host, gpus=8, has_driver=True)
        gpu_machine.provide_base_image(host)
        return host

    def publish(self, pkb, host, entry, files):
        pinned = commit(pkb.folder / "results", files)
        shutil.copytree(pkb.folder / "results", host.path("/srv/results"))
        host.run("chown -R bench /srv/results")
        place = {"repository": "file:///srv/results", "commit": pinned}
        pkb.write("own.yaml", {"submissions": [entry | place]})

    def run(self, pkb, host, *flags):
        process = pkb.start(*OWN, pkb.on_hosts(host.static_vm(), name="mlperf"), *flags)
        _, stderr = process.communicate(timeout=280)
        gpu_machine.skip_if_docker_did_not_start(stderr)
        assert process.returncode == 0, stderr
        assert not host.run(
            "docker ps --all --quiet; find /home /tmp /var/tmp -name 'submission-*'"
        )
        return stderr

    def test_nvidias_row_launches_and_cleans_up(self, pkb, machine, published):
        table = yaml.safe_load(description.locate("nvidia").read_text())["submissions"]
        [row] = [row for row in table if (row["benchmark"], row["round"]) == ("resnet", "v2.0")]
        config = "export DGXSYSTEM=DGXA100 DGXNNODES=1 DGXNGPU=8 DGXSOCKETCORES=64 LR=10.5\n"
        files = {
            "run_with_docker.sh": (ROOT / "tests/lab/stand_ins/run_with_docker.sh").read_text(),
            "config_DGXA100.sh": config,
            "Dockerfile": "RUN false\n",
        }
        files = {f"{row['folder']}/{name}": text for name, text in files.items()}
        self.publish(pkb, machine, row, files | {"NVIDIA/results/result_0.txt": "far too big"})
        train = 'echo "LR=$LR on $DGXSOCKETCORES"; grep -v cache_clear "/data/$SEED.txt"\n'
        (published / "run_and_time.sh").write_text(f"{train}mkdir -p /results/by/root\n")
        for name in RECORDS:
            (published / name).write_text(name)
        for path in published.glob("[1245].txt"):
            path.unlink()
        wheels = f"--workload_wheels={WHEELS}"
        flags = [
            f"--mlperf_data_dir={published}",
            "--mlperf_seed=3",
            "--mlperf_env=LR=1 $x",
            f"--container_image={gpu_machine.BASE_IMAGE}",
            wheels,
        ]
        hosts = pkb.on_hosts(machine.static_vm(), name="mlperf")
        said = pkb(*OWN, hosts, *flags, f"--temp_dir={pkb.folder}/refused", status=1).stderr
        assert "is made for A100 GPUs" in said
        assert not machine.run("type -P docker git || true")

        gpu_machine.set_gpus(machine, {"all": {"name": "NVIDIA A100-SXM4-80GB"}})
        self.run(pkb, machine, *flags)
        [sample] = pkb.samples("time_to_train")
        assert sample["value"] == seconds_of(published / "3.txt")
        assert sample["labels"]["total_gpus"] == "8"
        assert sample["labels"]["container_image"] == gpu_machine.BASE_IMAGE
        assert pkb.values("compliant") == [1]
        assert pkb.values("staging_rate")
        event, first = (pkb.run_folder / "mlperf0/result_0.txt").read_text().splitlines()[:2]
        assert '"key": "cache_clear", "value": true' in event
        assert machine.path(DROPPED).read_text() == "3\n"
        cores = machine.run("lscpu | sed -n 's/.*Core(s) per socket: *//p'").strip()
        assert first == f"LR=1 $x on {cores}"
        assert machine.run("cat /var/log/gpus-passed-through") == "passed\n"

    def test_a_command_runs_inside_the_image_that_its_file_builds(self, pkb, machine, corpus):
        log = corpus / "training/v4.0/google-tpuv5p-1024/gpt3/result_0.txt"
        apt.put(machine, "/srv/data/log", log.read_text())
        entry = {
            "benchmark": "gpt3",
            "round": "v4.0",
            "dockerfile": "Dockerfile",
            "command": ["./train"],
            "environment": {"DATA": "{data}", "PYTHONPATH": "/src"},
        }
        script = '#!/bin/sh\ntest -e /built -a "$PYTHONPATH" = /src && cat "$DATA/log"\n'
        dockerfile = f"FROM {gpu_machine.BASE_IMAGE}\nCOPY train /built\n"
        self.publish(pkb, machine, entry, {"train": script, "Dockerfile": dockerfile})
        self.run(pkb, machine, "--mlperf_benchmark=gpt3", "--mlperf_data_dir=vm:/srv/data")
        assert pkb.values("time_to_train") == [pytest.approx(114.794 * 60, abs=0.1)]
        assert machine.run("cat /var/log/gpus-passed-through") == "passed\n"
