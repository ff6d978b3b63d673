"""What `pkb schedule kubernetes` writes. `test_cron_job.py` gives it to a cluster."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from accelbench.schedule import quoting
from tests.lab.kubernetes.users import shipped_rules
from tests.lab.webhook import TOKEN
from tests.schedule.site import NOTE, SECRET

IMAGE = "--schedule_image=registry.invalid/accelbench:1"
JOB = {"name": "job", "command": "ls", "metrics": {"a": {"json": "a"}}}


@pytest.fixture
def site(site):
    site.suite(cloud="Kubernetes", deadline_minutes=100)
    return site


def written(site, *words):
    """The objects by kind. The night's CronJob stands for both."""
    site.schedule("kubernetes", IMAGE, *words)
    return {each["kind"]: each for each in reversed([*yaml.safe_load_all(site.read(".yaml"))])}


def pod_of(cron_job):
    return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def carried(objects):
    config_map = objects["ConfigMap"]
    contents = {key: text.encode() for key, text in config_map.get("data", {}).items()}
    contents |= {k: base64.b64decode(v) for k, v in config_map.get("binaryData", {}).items()}
    items = pod_of(objects["CronJob"])["volumes"][-1]["configMap"]["items"]
    return {each["path"].removeprefix("files/"): contents[each["key"]] for each in items}


def as_the_kubelet_passes_it(word):
    return re.sub(r"\$\$|\$\(.*?\)", lambda found: "$" if found[0] == "$$" else "VALUE", word)


@given(st.text("A$() \\\"'#:é😀"))
def test_a_word_passes_the_kubelet_unchanged(word):
    assert as_the_kubelet_passes_it(yaml.safe_load(quoting.kubernetes_word(word))) == word


def test_a_night_runs_once_and_has_time_to_tear_down(site):
    objects = written(site, NOTE, "--schedule_time=3:05", "--schedule_time_zone=Asia/Tokyo")
    spec = objects["CronJob"]["spec"]
    job, pod = spec["jobTemplate"]["spec"], pod_of(objects["CronJob"])
    assert (spec["schedule"], spec["timeZone"]) == ("5 3 * * *", "Asia/Tokyo")
    assert (spec["concurrencyPolicy"], job["backoffLimit"]) == ("Forbid", 0)
    assert (job["activeDeadlineSeconds"], pod["terminationGracePeriodSeconds"]) == (160 * 60, 1200)
    [container] = pod["containers"]
    assert container["command"][-5:] == ["timeout", "--foreground", "-k20m", "130m", "pkb"]
    assert NOTE in map(as_the_kubelet_passes_it, container["args"])


def test_the_account_has_the_shipped_rules_and_no_others(site):
    assert written(site)["Role"]["rules"] == shipped_rules("role")
    queued = written(site, "--k8s_queue=gpus")["Role"]["rules"]
    assert queued == [*shipped_rules("role"), *shipped_rules("queue-reader")]


def test_all_that_the_suite_reads_travels_unchanged_and_nothing_else(site):
    wanted = {
        "suite.yaml": b"#import parts/base.yaml\nbenchmarks: [job, probe]\r\n",
        "parts/base.yaml": b"flags: {cloud: Kubernetes, k8s_pod_patch: patch.yaml}\n",
        "patch.yaml": b"metadata: {labels: {team: ml}}",
        "jobs/job.yaml": json.dumps(JOB | {"files": ["src"]}).encode(),
        "jobs/src/a b é.txt": "  indented\n\n\tthen\n---\n$(HOME) {{ a }} 😀 \n \n\n".encode(),
        "jobs/src/deep/a b é.txt": bytes(range(256)),
        "jobs/src/empty": b"",
        "jobs/src/lines": "one\u2028two\x85\n".encode(),
        "probe.py": Path("probe.py").read_bytes() + b"\ndef later():\n    import helper\n",
        "helper.py": b"from tools.more import *\nimport datasets\n",
        "tools/more.py": b"import helper\n",
        "table.csv": b"\n",
    }
    unwanted = dict.fromkeys(("jobs/src/.env", "unused.py", "datasets/train.csv"), b"\n")
    for name, content in (wanted | unwanted).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    modules = f"--benchmark_modules={Path.cwd()}/probe.py,jobs/job.yaml"
    objects = written(site, modules, "--schedule_files=table.csv")
    assert carried(objects) == wanted
    [container] = pod_of(objects["CronJob"])["containers"]
    assert "--benchmark_modules=probe.py,jobs/job.yaml" in container["args"]


def test_scheduling_again_does_not_carry_the_schedule_itself(site):
    first = carried(written(site, "--schedule_files=."))
    assert carried(written(site, "--schedule_files=.")) == first


def test_a_shipped_suite_comes_from_the_image(site):
    words = ("--benchmark_config_file=nightly/local.yaml", "--cloud=Kubernetes", "--format=json")
    files = json.loads(site.schedule("kubernetes", IMAGE, *words))["files"]
    objects = yaml.safe_load_all(files[str(site.out / "accelbench-local.yaml")])
    assert "ConfigMap" not in [each["kind"] for each in objects]


def test_the_login_is_the_installers_and_outputs_go_to_the_claim(site):
    site.suite(cloud="Kubernetes", context="a b", k8s_namespace="123", junit_path="night.xml")
    words = ("--kubeconfig=mine", "--schedule_claim=kept", "--format=json")
    plan = json.loads(site.schedule("kubernetes", IMAGE, *words))
    assert plan["nightly"][2:] == [
        *("--kubeconfig=", "--context="),
        "--report_path=/var/lib/accelbench/accelbench-suite.html",
        "--junit_path=/var/lib/accelbench/night.xml",
    ]
    assert plan["sweeps"] == [["sweep", "--delete", "--cloud=Kubernetes", "--k8s_namespace=123"]]
    site.shell(plan["install"])
    login = ["--kubeconfig=mine", "--context=a b", "--namespace=123"]
    assert [words[:4] for words, _ in site.calls("kubectl")] == [[*login, "get"], [*login, "apply"]]
    assert not list(site.out.glob("*claim*"))


def test_a_history_in_a_bucket_needs_no_claim(site):
    objects = written(site, "--history_db=gs://lab-history/h")
    assert "--history_db=gs://lab-history/h" in pod_of(objects["CronJob"])["containers"][0]["args"]
    assert "persistentvolumeclaim" not in (site.read(".yaml") + site.read(".install.sh")).lower()


def test_installing_builds_the_image_if_it_is_given_a_source(site):
    site.program("git", (site.bin / "docker").read_text())
    site.shell(site.schedule("kubernetes", IMAGE, "--schedule_source=https://git.invalid/a#v1"))
    (clone, _), (checkout, _) = site.calls("git")
    (build, _), (push, _) = site.calls("docker")
    assert (clone[1], checkout[-1]) == ("https://git.invalid/a", "v1")
    dockerfile, image = site.out / "accelbench-suite.Dockerfile", IMAGE.partition("=")[2]
    assert build[:2] == ["build", "--platform=linux/amd64"]
    assert build[2:] == [f"--file={dockerfile}", f"--tag={image}", clone[2]]
    assert (push, dockerfile.is_file()) == (["push", image], True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--schedule_image="], "an image"),
        ([f"{IMAGE}@sha256:{'a' * 64}", "--schedule_source=https://git.invalid/a"], "Give a tag"),
        (["--cloud=Local"], "the suite uses Local"),
        (["--schedule_time_zone=Mars/Olympus"], "no zone Mars/Olympus"),
        (["--schedule_time_zone=Europe/Berlin"], "left out or run twice"),
        (["--history_db=/data/h.db"], "--history_db: the pod has no folder"),
        (["--report_path=../a.html"], "--report_path: the pod has no folder"),
        (["--schedule_files=.."], "outside"),
        (["--schedule_files=none"], "there is no file or folder none"),
        (["--schedule_files=large"], "The largest is large"),
        (["--schedule_files=hook", f"--webhook_url={SECRET}"], "hook holds a secret"),
        ([f"--mlperf_env=HF_TOKEN={TOKEN}"], "SECRET_FLAGS"),
        (["--metadata=a:b\nc"], "line break"),
    ],
)
def test_refusals(site, words, cause):
    Path("large").write_bytes(bytes(1 << 20))
    Path("hook").write_text(SECRET)
    assert cause in site.schedule("kubernetes", IMAGE, *words, status=1)
    assert not site.out.exists()


def test_suites_that_a_cron_job_cannot_take(site):
    def refusal():
        return site.schedule("kubernetes", IMAGE, status=1)

    assert "Give --schedule_image" in site.schedule("kubernetes", status=1)
    assert "Use pkb schedule kubernetes" in site.schedule("github", status=1)
    assert "only with pkb schedule kubernetes" in site.schedule("cron", IMAGE, status=1)
    site.suite(cloud="Kubernetes", benchmark_modules=str(Path("probe.py").absolute()))
    assert "benchmark_modules in the suite: the runner has no /" in refusal()
    site.pkb.write("job.yaml", JOB | {"files": [str(Path("probe.py").absolute())]})
    site.suite(["job"], cloud="Kubernetes", benchmark_modules="job.yaml")
    assert "files[0]: the runner has other folders" in refusal()
    runs = [{"cluster_boot": {"flags": {"k8s_namespace": name}}} for name in ("one", "two")]
    site.suite(runs, cloud="Kubernetes")
    assert "differ in k8s_namespace" in refusal()
    site.suite(cloud="Kubernetes", webhook_url=SECRET)
    assert "would go into a ConfigMap" in refusal()
