"""The CronJobs on a real control plane, with the controller in a pod as its service account."""

import hashlib
import json
import shlex
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest

from tests.driver import read_json_lines
from tests.lab import require
from tests.lab.storage import Emulator, Proxy
from tests.lab.waiting import wait_until
from tests.lab.webhook import TOKEN
from tests.schedule.site import NOTE, ODD

pytestmark = pytest.mark.slow

NAME = "accelbench-suite"
HISTORY = ".local/share/accelbench/history.db"
TEXT = "$(HOME) $$ $(LOGNAME)"
NOTES = "  one\n\n\ttwo\n---\n😀 \n\n"
JOB = {
    "name": "job",
    "files": ["src"],
    "options": {"text": "", "key": "", "seconds": 0},
    "command": "src/measure",
    "labels": {"digest": r"digest: (\w+)", "host": r"host: (\S+)"},
    "metrics": {"speed": {"pattern": r"speed: (\S+)", "unit": "tokens/sec", "better": "higher"}},
}
MEASURE = """#!/bin/sh
echo "digest: $({ printf %s "$text$key"; cat src/notes src/bytes; } | sha256sum)"
echo "host: $(hostname | cut -c1-4)"
sleep "$seconds"
echo "speed: 50"
"""
_ENDPOINT = "STORAGE_EMULATOR_HOST"
_PKB = """#!/usr/bin/python3 -I
import sys
sys.path += ["/opt/accelbench", "/opt/site-packages"]
from accelbench.cli.main import command
sys.exit(command())
"""


class Nights:
    def __init__(self, kubernetes, site, claim):
        self.cluster, self.site, self.claim = kubernetes, site, claim
        self._admin = kubernetes.admin

    def install(self, *words):
        self.site.shell(self.site.schedule("kubernetes", "--schedule_image=accelbench:1", *words))
        for each in self._admin.list("cronjobs"):  # Or the clock might start a Job of its own.
            self._admin.patch("cronjobs", each["metadata"]["name"], {"spec": {"suspend": True}})

    def start(self, job, cron_job=NAME):
        self.cluster.kubectl("create", "job", job, f"--from=cronjob/{cron_job}", as_admin=True)

    def finish(self, job):
        """Returns the Job's reason for ending, and its one pod's log."""

        def reason():
            conditions = self._admin.get("jobs", job)["status"].get("conditions", ())
            return [each["reason"] for each in conditions if each["type"] in ("Complete", "Failed")]

        [why] = wait_until(reason, 180)
        assert len(self._admin.list("pods", labelSelector=f"job-name={job}")) == 1
        return why, self.cluster.kubectl("logs", f"job/{job}", as_admin=True).stdout

    def jobs_of_runs(self):
        return self._admin.list("jobs", labelSelector="perfkit_uuid")

    def history(self, *words):
        return self.site.pkb("history", *words, f"--history_db={self.claim / HISTORY}").stdout


@pytest.fixture
def nights(kubernetes, site, tmp_path_factory):
    require(sys.version_info[:2] == (3, 11), "needs the Python of the lab's Debian, 3.11")
    kubernetes.add_node()
    shared = {
        "/opt/accelbench": Path(__file__).parents[2],
        "/opt/site-packages": Path(sysconfig.get_path("purelib")),
    }
    kubernetes.add_image("accelbench:1", shared=shared, files={"/usr/local/bin/pkb": _PKB})

    # The lab has no storage class, so this waits for the claim that installing makes.
    claim = tmp_path_factory.mktemp("claim")
    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "20Gi"}}
    volume |= {"hostPath": {"path": str(claim)}}
    volume |= {"claimRef": {"namespace": kubernetes.namespace, "name": NAME}}
    metadata = {"name": kubernetes.namespace}
    kubernetes.create({"kind": "PersistentVolume", "metadata": metadata, "spec": volume})

    warn = {"pod-security.kubernetes.io/warn": "restricted"}
    kubernetes.admin.patch("namespaces", kubernetes.namespace, {"metadata": {"labels": warn}})
    owner = ("owner", "--clusterrole=admin", "--user=owner")  # Of the namespace alone.
    kubernetes.kubectl("create", "rolebinding", *owner, as_admin=True)
    as_owner = [*kubernetes.kubectl_command(as_admin=True), "--as=owner"]
    kubectl = shlex.join([*as_owner, "--warnings-as-errors"])
    site.program("kubectl", f'#!/bin/sh\nexec {kubectl} "$@"')

    site.suite(["job"], cloud="Kubernetes", benchmark_modules="job.yaml", deadline_minutes=100)
    site.pkb.write("job.yaml", JOB)
    Path("src").mkdir()
    Path("src/notes").write_text(NOTES)
    Path("src/bytes").write_bytes(bytes(range(256)))
    Path("src/measure").write_text(MEASURE)
    Path("src/measure").chmod(0o755)
    return Nights(kubernetes, site, claim)


def test_nights_share_a_history_and_a_regression_fails_the_job_once(nights, monkeypatch):
    monkeypatch.setenv("ACCELBENCH_SECRET_FLAGS", f"--job_key={TOKEN}")
    words = (NOTE, f"--job_text={TEXT}", "--json_path=results.json")
    for _ in range(2):  # Twice does no more than once.
        nights.install(*words)
    nights.start("first")
    why, log = nights.finish("first")
    assert why == "CompletionsReached", log

    [sample] = (s for s in read_json_lines(nights.claim / "results.json") if s["metric"] == "speed")
    digest = hashlib.sha256(f"{TEXT}{TOKEN}{NOTES}".encode() + bytes(range(256))).hexdigest()
    for label in (f"note:{ODD}", f"digest:{digest}", "host:pkb-"):
        assert f"|{label}|" in sample["labels"]
    assert "<title>" in (nights.claim / f"{NAME}.html").read_text()
    kinds = "cronjobs,jobs,pods,configmaps"
    assert TOKEN not in log + nights.cluster.kubectl("get", kinds, "-oyaml", as_admin=True).stdout

    better_nights = [
        sample
        | {"value": 100 + days % 2, "timestamp": sample["timestamp"] - days * 86400}
        | {"run_uri": str(uuid.uuid4()), "sample_uri": str(uuid.uuid4())}
        for days in range(1, 9)
    ]
    Path("old.json").write_text("\n".join(map(json.dumps, better_nights)))
    nights.history("import", "old.json")
    nights.start("second")
    why, log = nights.finish("second")
    assert why == "PodFailurePolicy", log
    assert "speed" in log
    assert not nights.jobs_of_runs()

    nights.cluster.kubectl("delete", "-f", f"accelbench-schedule/{NAME}.yaml", as_admin=True)
    claim = nights.cluster.admin.get("persistentvolumeclaims", NAME)
    assert "deletionTimestamp" not in claim["metadata"]


def test_a_deleted_night_tears_down_and_the_sweep_deletes_what_has_expired(nights):
    nights.install("--job_seconds=600", "--junit_path=night.xml")
    nights.start("night")
    wait_until(
        lambda: any(p.is_running and p.has_process("sleep 600") for p in nights.cluster.pods), 120
    )
    [running] = nights.jobs_of_runs()

    labels = {"perfkit_uuid": f"old-{uuid.uuid4()}", "accelbench-expires": "1"}
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    spec = {"suspend": True, "template": {"spec": pod}}
    nights.cluster.create(
        {"kind": "Job", "metadata": {"name": "old", "labels": labels}, "spec": spec}
    )
    nights.start("sweep", f"{NAME}-sweep")
    why, log = nights.finish("sweep")
    assert why == "CompletionsReached", log
    assert [job["metadata"]["name"] for job in nights.jobs_of_runs()] == [
        running["metadata"]["name"]
    ]

    nights.cluster.kubectl("delete", "job/night", "--cascade=foreground", as_admin=True, timeout=90)
    assert not nights.jobs_of_runs()
    assert "stopped by a signal" in (nights.claim / "night.xml").read_text()


def test_a_night_with_the_longest_name_keeps_its_history_in_a_bucket(nights, monkeypatch):
    suite, history = Path("suite.yaml").rename("a" * 60 + ".yaml"), "--history_db=gs://data/history"
    nights.install(f"--benchmark_config_file={suite}", history, "--schedule_time_zone=Asia/Tokyo")
    night, _ = nights.cluster.admin.list("cronjobs")
    with Emulator() as emulator, Proxy(emulator) as proxy:
        nights.cluster.kubelet.images["accelbench:1"].env = {_ENDPOINT: proxy.endpoint}
        monkeypatch.setenv(_ENDPOINT, proxy.endpoint)
        nights.start("night", night["metadata"]["name"])
        why, log = nights.finish("night")
        assert why == "CompletionsReached", log
        assert "SUCCEEDED" in nights.site.pkb("history", "list", history).stdout
    assert not nights.cluster.admin.list("persistentvolumeclaims")
