"""The benchmark `mlcube`, through a stand-in docker and in a real engine."""

import subprocess

import pytest

from tests.benchmarks.cubes.made import shell, write_cube
from tests.lab import gpu_machine, require_programs
from tests.lab.waiting import wait_until
from tests.mlperf import logs

pytestmark = pytest.mark.slow

LOCAL = ["--benchmarks=mlcube", "--cloud=Local"]


@pytest.mark.usefixtures("docker")
class TestRefusals:
    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            (["--mlcube_tasks=trian"], "Did you mean 'train'"),
            (["--mlcube_parameters=dta=x"], "Did you mean 'data'"),
            (["--mlcube_parameters=data"], "expected NAME=PATH"),
            (["--mlcube_tasks=train"], "which no earlier task makes"),
            (["--mlcube_parameters=settings=typo.yaml"], "typo.yaml, which does not exist"),
            (["--mlcube_parameters=settings=."], "must be a file"),
            (["--mlcube_tasks=vague"], "may be a file or a folder"),
            (["--mlcube_build_strategy=always"], "there is no"),
            (["--mlcube_path=nowhere"], "nowhere/mlcube.yaml"),
            (["--mlcube_path="], "Name a cube"),
            (["--mlcube_repository=file:///cubes"], "go together"),
            (["--mlcube_commit=main"], "A branch or tag can move"),
            (["--mlcube_repository=https://me:hunter2@localhost/a"], "password or token"),
            (
                ["--mlcube_repository=/cubes", f"--mlcube_commit={'a' * 40}", "--mlcube_path=../a"],
                "not a folder within",
            ),
        ],
    )
    def test_before_provisioning(self, pkb, flags, message):
        inputs = {"data": "data/rows", "settings": {"type": "file", "default": "settings.yaml"}}
        tasks = {"get": shell("", outputs={"out": "data/"}), "train": shell("", inputs)}
        cube = write_cube(pkb.folder / "cube", tasks | {"vague": shell("", outputs={"out": "o"})})
        pkb.write("cube/workspace/settings.yaml", "")
        said = pkb.refusal(*LOCAL, cube, "--mlcube_tasks=get,train", *flags)
        assert message in said
        assert "hunter2" not in said

    @pytest.mark.parametrize(("target", "cause"), [("gone", "broken link"), (".", "circular link")])
    def test_a_link_that_cannot_be_copied(self, pkb, target, cause):
        cube = write_cube(pkb.folder / "cube", {"train": None})
        (pkb.folder / "cube/link").symlink_to(target)
        assert cause in pkb.refusal(*LOCAL, cube)


def test_a_dry_run_on_a_cloud(pkb):
    cube = write_cube(pkb.folder / "cube", {"train": None}, gpus=1)
    done = pkb("--benchmarks=mlcube", cube, "--project=some-project", "--dry_run")
    assert "a2-highgpu-1g" in done.stdout


class TestWithAStandIn:
    def test_tasks_run_in_order_on_a_copy_and_their_logs_are_scored(self, pkb, docker):
        odd = "it's $(touch x); a, b"
        tasks = {
            "train": shell(
                'cp "$rows" "$out/train.log"; echo weights >"$out/model.txt"',
                {"rows": "data/rows"},
                {"out": "results/"},
            ),
            "get": shell('sleep 0.3; cp "$raw" "$out/rows"', {"raw": "raw"}, {"out": "data/"}),
        }
        cube = write_cube(pkb.folder / "my cube", tasks)
        logs.save(pkb.folder / odd, logs.training())
        logs.save(pkb.folder / "my cube/workspace/results/stale.log", logs.training(1))
        pkb(*LOCAL, cube, "--mlcube_tasks=get,train", f"--mlcube_parameters=get.raw=../../{odd}")
        get, train = pkb.samples("task_time")
        assert (get["labels"]["task"], train["labels"]["task"]) == ("get", "train")
        assert get["value"] >= 0.3
        assert get["labels"].items() >= {"cube": "A cube", "comparable": "False"}.items()
        assert pkb.values("time_to_train") == [600]
        back = pkb.run_folder / "mlcube0/run_0/2-train/outputs"
        assert [str(path.relative_to(back)) for path in back.rglob("*.*")] == ["out/train.log"]
        assert not (pkb.folder / "my cube/workspace/data").exists()
        assert docker.calls("pull") == [["pull", "--", "cube"]]

    @pytest.mark.parametrize(
        ("flag", "has_image", "has_file", "expected"),
        [
            ("--mlcube_build_strategy=pull", False, True, ["pull"]),
            ("--mlcube_build_strategy=auto", False, True, ["build"]),
            ("--mlcube_build_strategy=auto", False, False, ["pull"]),
            ("--mlcube_build_strategy=auto", True, True, []),
            ("--mlcube_build_strategy=always", True, True, ["build"]),
            ("--container_image=ready", True, True, ["pull"]),
        ],
    )
    def test_build_strategies(self, pkb, docker, flag, has_image, has_file, expected):
        tasks = {"a": shell("true"), "b": shell("true")}
        cube = write_cube(pkb.folder / "code/cube", tasks, build_context="..")
        pkb.write("code/.git/HEAD", "")
        pkb.write(f"code/{'Dockerfile' if has_file else 'other'}", "")
        pkb.write(f"bin/image-{'cube' if has_image else 'other'}", "")
        pkb(*LOCAL, cube, flag)
        assert [call[0] for call in docker.calls("pull", "build")] == expected
        if expected == ["build"]:
            assert docker.built_from("cube") == ["Dockerfile", "cube", "cube/mlcube.yaml"]

    def test_a_failing_task_is_named_and_ends_the_run(self, pkb, docker):
        fails = shell('cp "$log" "$out"; echo no room >&2; exit 7', {"log": "log"})
        fails["parameters"]["outputs"] = {"out": {"type": "file", "default": "events"}}
        cube = write_cube(pkb.folder / "cube", {"a": shell("true"), "b": fails, "c": shell("true")})
        logs.save(pkb.folder / "cube/workspace/log", logs.training())
        done = pkb(*LOCAL, cube, status=1)
        assert "The task 'b' failed with exit status 7" in done.stderr
        assert "no room" in done.stderr
        assert [sample["labels"]["task"] for sample in pkb.samples("task_time")] == ["a"]
        assert len(docker.calls("run")) == 2
        assert (pkb.run_folder / "mlcube0/run_0/2-b/outputs/out/events.log").exists()
        assert not pkb.samples("time_to_train")

    @pytest.mark.parametrize(("flags", "status"), [([], 1), (["--scale=short"], 0)])
    def test_a_missed_target_fails_unless_the_run_is_short(self, pkb, docker, flags, status):
        tasks = {"train": shell('cat "$log"', {"log": "log"}), "after": shell("true")}
        logs.save(pkb.folder / "cube/workspace/log", logs.training(status="aborted", quality=0.1))
        done = pkb(*LOCAL, write_cube(pkb.folder / "cube", tasks), *flags, status=status)
        assert ("'train' has no time to train" in done.stderr) == bool(status)
        assert pkb.values("speed") == [100] * (not status)
        assert len(pkb.samples("task_time")) == 2

    @pytest.mark.parametrize(
        ("changes", "message"),
        [({"gpus": 99}, "accelerator_count is 99"), ({"image": "private"}, "build_strategy=auto")],
    )
    def test_what_only_the_machine_can_tell(self, pkb, docker, changes, message):
        cube = write_cube(pkb.folder / "cube", {"train": shell("true")}, **changes)
        assert message in pkb(*LOCAL, cube, status=1).stderr
        assert not docker.calls("run")

    def test_no_task_runs_twice_when_the_controller_dies(self, pkb, docker):
        wait = f"until test -e {pkb.folder}/go; do sleep 0.05; done"
        tasks = {"a": shell("sleep 0.3"), "b": shell(wait), "c": shell("true")}
        process = pkb.start(*LOCAL, write_cube(pkb.folder / "cube", tasks), "--run_uri=cube")
        wait_until(lambda: len(docker.calls("run")) == 2, 60)
        process.kill()
        pkb.write("go", "")
        pkb.finish(process, status=-9)
        pkb("resume", "cube")
        assert len(pkb.samples("task_time")) == len(docker.calls("run")) == 3
        assert pkb.values("task_time")[0] >= 0.3


class TestFromGit:
    @pytest.fixture
    def repository(self, pkb):
        """Its flags. The pinned commit is not the newest."""
        require_programs("git")
        folder = pkb.folder / "repository"

        def git(*words):
            author = ["-c", "user.name=lab", "-c", "user.email=lab@localhost"]
            return subprocess.check_output(["git", "-C", folder, *author, *words], text=True)

        task = shell('cat "$log"; test ! -e "$(dirname "$log")/unused"', {"log": "../../../a b"})
        build = {"build_context": "..", "build_strategy": "auto"}
        write_cube(folder / "model [1]/cube", {"train": task}, **build)
        write_cube(folder / "escapes", {"train": None}, **build | {"build_context": "../.."})
        pkb.write("repository/model [1]/Dockerfile", "")
        pkb.write("repository/unused", "")
        git("init", "--quiet")
        git("config", "uploadpack.allowFilter", "true")
        for minutes in (10, 20):
            logs.save(folder / "a b", logs.training(minutes))
            git("add", ".")
            git("commit", "--quiet", "--message=A cube")
        commit = git("rev-parse", "HEAD~").strip()
        return [f"--mlcube_repository=file://{folder}", f"--mlcube_commit={commit}"]

    def test_only_what_the_cube_needs_of_the_pinned_commit(self, pkb, docker, repository):
        pkb(*LOCAL, *repository, "--mlcube_path=model [1]/cube")
        assert pkb.values("time_to_train") == [600]
        assert docker.built_from("cube") == ["Dockerfile", "cube", "cube/mlcube.yaml"]

    @pytest.mark.parametrize(
        ("flag", "message"),
        [
            ("--mlcube_path=typo", "has no typo/mlcube.yaml"),
            ("--mlcube_path=.", "has no mlcube.yaml"),
            ("--mlcube_path=escapes", "../.. leaves the repository"),
            (f"--mlcube_commit={'1' * 40}", "cannot fetch commit 1111"),
        ],
    )
    def test_mistakes(self, pkb, docker, repository, flag, message):
        assert message in pkb(*LOCAL, *repository, flag, status=1).stderr
        assert not docker.calls("pull", "build", "run")


def test_in_a_real_engine_on_a_gpu_host(pkb, host):
    gpu_machine.equip(host, gpus=2, has_driver=True)
    gpu_machine.provide_base_image(host)
    pkb.write(
        "code/Dockerfile",
        f"""
        FROM {gpu_machine.BASE_IMAGE}
        COPY main.sh run.txt /
        ENTRYPOINT ["bash", "/main.sh"]
        """,
    )
    pkb.write(
        "code/main.sh",
        """
        set -e; umask 077
        case $1 in
        get) test "$HF_TOKEN" = Zq7-t0ken; cp /run.txt "${2#*=}/rows" ;;
        train) if touch "${2#*=}/x"; then exit 1; fi; tee "${3#*=}/train.log" <"${2#*=}/rows" ;;
        hang) trap '' TERM; sleep 987 ;;
        esac
        """,
    )
    logs.save(pkb.folder / "code/run.txt", logs.training())
    data = {"data": {"default": "my data/", "opts": "ro"}}
    tasks = {
        "get": {"parameters": {"outputs": {"data": "my data/"}}},
        "train": {"parameters": {"inputs": data, "outputs": {"out": "results/"}}},
        "hang": None,
    }
    cube = write_cube(pkb.folder / "code/cube", tasks, 1, build_context="..", build_strategy="auto")
    flags = ["--benchmarks=mlcube", cube, pkb.on_hosts(host.static_vm(), name="mlcube")]
    flags += ["--mlcube_run_args=-e", "--mlcube_run_args=HF_TOKEN=Zq7-t0ken"]

    def assert_nothing_is_left():
        assert not host.run("docker ps --all --quiet; find /home -name 'mlcube*'")

    process = pkb.start(*flags, "--mlcube_tasks=get,train")
    _, stderr = process.communicate(timeout=400)
    gpu_machine.skip_if_docker_did_not_start(stderr)
    assert process.returncode == 0, stderr
    [sample] = pkb.samples("time_to_train")
    expected = {"comparable": "True", "log": "outputs/out/train.log", "container_image": "cube"}
    assert sample["labels"].items() >= expected.items()
    assert host.run("cat /var/log/gpus-passed-through").split() == ["passed"] * 2
    assert_nothing_is_left()

    process = pkb.start(*flags, "--mlcube_tasks=hang")
    wait_until(lambda: host.has_process("sleep 987"), 100)
    assert "docker run" in (processes := host.run("ps -ww -eo args"))
    assert "Zq7-t0ken" not in processes
    process.terminate()
    process.communicate(timeout=100)
    assert not host.has_process("sleep 987")
    assert_nothing_is_left()
