"""What `pkb schedule` writes, held against each scheduler's own checker."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from accelbench.schedule import quoting
from tests.lab import actionlint, require_programs
from tests.lab.gcp import discovery
from tests.lab.webhook import TOKEN
from tests.schedule.site import NOTE, ODD, SECRET

HOSTED = ("--history_db=gs://lab-history/h", "--schedule_source=https://git.invalid/a.git#v1")
SWEEP = ["sweep", "--delete", "--cloud=GCP", "--project=lab-project"]


def nightly(*flags):
    return ["nightly", "--benchmark_config_file=suite.yaml", *flags]


def as_cron_passes_it(command):
    """Debian's cron: a bare % ends the command, and a backslash goes before % or another."""
    command = re.match(r"(?:\\.|[^%])*", command)[0]
    return re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in "%\\" else pair[0], command)


@given(st.text("a %\\'\"$#"))
def test_a_word_passes_cron_unchanged(word):
    assert shlex.split(as_cron_passes_it(quoting.cron_word(word))) == [word]


def test_the_installed_crontab_runs_a_night_and_a_sweep_in_a_bare_environment(site, webhook):
    table = site.bin / "table"
    table.write_text("0 0 * * * true # mine\n")
    site.program(
        "crontab", f'#!/bin/sh\nt={table}\n[ "$1" = -l ] && exec cat $t\ncat >$t.new; mv $t.new $t'
    )
    site.suite(["probe"], cloud="Local")
    flags = ["--benchmark_modules=probe.py", f"--temp_dir={site.pkb.temp_dir}", NOTE]
    flags += ["--junit_path=out/night.xml", "--log_level=debug", "--schedule_time=3:05"]
    printed = site.pkb("schedule", "cron", *nightly(*flags)[1:], f"--webhook_url={webhook.url}")
    for script in (printed.stdout, site.read(".install.sh")):  # Twice does no more than once.
        site.shell(script, ACCELBENCH_WEBHOOK_URL=webhook.url)

    mine, *ours = table.read_text().splitlines()
    assert mine.endswith("# mine")
    assert [line.split()[:2] for line in ours] == [["5", "3"], ["42", "*"]]
    home = Path.home()
    for line in ours:
        command = as_cron_passes_it(line.split(maxsplit=5)[5])
        bare = ["env", "-i", f"HOME={home}", "PATH=/usr/bin:/bin", "/bin/sh", "-c", command]
        done = subprocess.run(bare, cwd=home, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    [sample] = site.pkb.samples("answer")
    assert sample["labels"]["note"] == ODD
    assert "1 of 1 runs succeeded" in webhook.bodies[0]
    assert 'name="probe"' in Path("out/night.xml").read_text()
    assert "Nothing" in (home / "state/accelbench/accelbench-suite-sweep.log").read_text()
    everything = [path for top in (home, site.pkb.folder) for path in top.rglob("*")]
    [holder] = [p for p in everything if p.is_file() and TOKEN.encode() in p.read_bytes()]
    assert (holder.name, holder.stat().st_mode & 0o777) == ("accelbench-suite.env", 0o600)


def test_secret_flags_reach_the_night_and_no_file_but_the_private_one(site, monkeypatch):
    token = f"{TOKEN} {ODD}"
    monkeypatch.setenv("ACCELBENCH_SECRET_FLAGS", shlex.quote(f"--probe_text={token}"))
    site.pkb.module("""
        flags.DEFINE_string("probe_text", None, "")
        def Prepare(spec): note(FLAGS.probe_text); note(os.environ.get("ACCELBENCH_SECRET_FLAGS"))
        """)
    site.program("crontab", "#!/bin/sh\ncat > /dev/null")
    site.suite(["probe"], cloud="Local")
    flags = ["--benchmark_modules=probe.py", f"--temp_dir={site.pkb.temp_dir}"]
    site.shell(site.pkb("schedule", "cron", *nightly(*flags)[1:]).stdout)
    monkeypatch.delenv("ACCELBENCH_SECRET_FLAGS")
    for job in ("nightly", "sweep"):
        subprocess.run(["sh", site.out / "accelbench-suite.sh", job], check=True)

    assert site.pkb.notes()[:2] == [token, "None"]
    (site.pkb.folder / "notes").unlink()
    everything = [path for top in (Path.home(), site.pkb.folder) for path in top.rglob("*")]
    [holder] = [p for p in everything if p.is_file() and TOKEN.encode() in p.read_bytes()]
    assert holder.name == "accelbench-suite.env"


def test_a_hosted_runner_gets_secret_flags_from_its_own_store(site, monkeypatch):
    monkeypatch.setenv("ACCELBENCH_SECRET_FLAGS", flag := f"--metadata=key:{TOKEN}")
    site.shell(site.schedule("github", *HOSTED, "--metadata=team:ml"))
    assert site.calls("gh")[-1] == [["secret", "set", "ACCELBENCH_SECRET_FLAGS"], f"{flag}\n"]
    assert "ACCELBENCH_SECRET_FLAGS: ${{ secrets.ACCELBENCH_SECRET_FLAGS }}" in site.read(".yml")
    assert "--metadata=team:ml" in site.read(".yml")

    site.schedule("cloudrun", *HOSTED)
    assert "{name: accelbench-suite-flags, key: latest}" in site.read(".job.yaml")


@pytest.mark.parametrize(
    "words",
    [
        *(["cron"], ["systemd"], ["github", *HOSTED], ["cloudrun", *HOSTED]),
        ["kubernetes", "--cloud=Kubernetes", "--schedule_image=registry.invalid/a"],
    ],
)
def test_it_replaces_only_its_own_files(site, words):
    site.schedule(*words)
    site.schedule(*words)
    (mine := min(site.out.iterdir())).write_text("FROM mine\n")
    assert "left as it is" in site.schedule(*words, status=1)
    assert mine.read_text() == "FROM mine\n"


def test_cron_is_told_of_a_failure_and_one_sweep_does_not_stop_the_next(site, monkeypatch):
    site.suite([{"cluster_boot": {"flags": {"project": name}}} for name in ("one", "two")])
    site.program("python", '#!/bin/sh\necho "$@"; exit 3')
    monkeypatch.setattr(sys, "executable", str(site.bin / "python"))
    site.schedule("cron")
    night, sweep = (
        subprocess.run(
            ["sh", site.out / "accelbench-suite.sh", job], capture_output=True, text=True
        )
        for job in ("nightly", "sweep")
    )
    assert (night.returncode, sweep.returncode) == (3, 1)
    assert re.findall(r"sweep --delete --cloud=GCP --project=(\w+)", sweep.stdout) == ["one", "two"]


def test_systemd_reads_the_units_as_they_were_meant(site, monkeypatch):
    require_programs("systemd-analyze")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", f"/{ODD}")
    script = site.schedule("systemd", NOTE, f"--webhook_url={SECRET}")
    site.shell(script, ACCELBENCH_WEBHOOK_URL=SECRET)
    units = sorted(Path.home().glob(".config/systemd/user/*"))
    assert {*site.calls("systemctl")[-1][0][3:]} == {u.name for u in units if u.suffix == ".timer"}

    def verify(*paths, **variables):
        command = ["systemd-analyze", "verify", "--man=no", *paths]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    done = verify(*units)
    assert (len(units), done.returncode) == (4, 0)
    assert "accelbench" not in done.stdout + done.stderr

    dump = verify(units[2], SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"WorkingDirectory: {site.pkb.folder}\n" in dump
    assert f"Environment: GOOGLE_APPLICATION_CREDENTIALS=/{ODD}\n" in dump
    assert "TimeoutStartSec: 2h 10min\n" in dump
    assert "KillMode: mixed\n" in dump
    # The dump is in the shell's quoting, and systemd halves $$ only as it starts the command.
    site.shell("pkb " + re.search(r"Command Line: .* -m accelbench (.*)", dump)[1])
    assert site.calls("pkb")[0][0] == nightly(NOTE.replace("$", "$$"))
    assert f" {' '.join(SWEEP)}\n" in site.read("-sweep.service")


def test_the_workflows_pass_actionlint_and_keep_text_as_text(site, tmp_path):
    summary = f"--summary_path={ODD}.md"
    script = site.schedule("github", *HOSTED, NOTE, summary, f"--webhook_url={SECRET}")
    site.shell(script, ACCELBENCH_WEBHOOK_URL=SECRET)
    assert site.calls("gh")[-1] == [["secret", "set", "ACCELBENCH_WEBHOOK_URL"], f"{SECRET}\n"]
    sweep, night = sorted(Path(".github/workflows").iterdir())
    shellcheck = actionlint.program("shellcheck")
    lint = [actionlint.program("actionlint"), f"-shellcheck={shellcheck}", night, sweep]
    subprocess.run(lint, check=True)

    jobs = [*(yaml.safe_load(path.read_text())["jobs"].popitem()[1] for path in (night, sweep))]
    assert jobs[0]["timeout-minutes"] == 160
    Path(f"{ODD}.md").write_text("All is well.")
    for step in (step for job in jobs for step in job["steps"] if "run" in step):
        assert "${{" not in step["run"]
        if step["name"] != "Install accelbench":
            site.shell(step["run"], RUNNER_TEMP=str(tmp_path), GITHUB_STEP_SUMMARY="shown.md")
    added = ["--report_path=accelbench-report.html", "--junit_path=accelbench-junit.xml"]
    assert [words for words, _ in site.calls("pkb")] == [
        nightly(HOSTED[0], NOTE, summary, *added),
        *[[*SWEEP, HOSTED[0]]] * 2,
    ]
    assert Path("shown.md").read_text() == "All is well."


def test_cloud_run_jobs_and_triggers_fit_googles_apis(site):
    require_programs("git")
    script = site.schedule("cloudrun", *HOSTED, NOTE, f"--webhook_url={SECRET}")
    methods = discovery.methods(("run.v1", "run.v2", "cloudscheduler.v1"))
    tasks = []
    for ending, when in (("", "0 2 * * *"), ("-sweep", "37 * * * *")):
        job = yaml.safe_load(site.read(f"{ending}.job.yaml"))
        methods["run.namespaces.jobs.replaceJob"].check("request", job)
        tasks.append(job["spec"]["template"]["spec"]["template"]["spec"])
        trigger = json.loads(site.read(f"{ending}.trigger.json"))
        methods["cloudscheduler.projects.locations.jobs.create"].check("request", trigger)
        route = "https://run.googleapis.com" + methods["run.projects.locations.jobs.run"].pattern
        place = re.fullmatch(route, trigger["httpTarget"]["uri"]).groups()
        assert place == ("lab-project", "us-central1", job["metadata"]["name"])
        assert trigger["schedule"] == when

    assert (tasks[0]["timeoutSeconds"], tasks[0]["maxRetries"]) == (str(160 * 60), 0)
    night, sweep = (task["containers"][0] for task in tasks)
    for container in (night, sweep):
        site.shell(shlex.join(container["command"] + container["args"]))
    added = ["--report_path=/mnt/history/accelbench-suite.html", "--ssh_via_internal_ip=true"]
    assert [words for words, _ in site.calls("pkb")] == [
        nightly(HOSTED[0], NOTE, *added),
        [*SWEEP, HOSTED[0]],
    ]

    commit = "git -c user.name=a -c user.email=a@b commit -qm suite"
    site.shell(f"git init -q -b main; git add suite.yaml; {commit}")
    site.shell(script, ACCELBENCH_WEBHOOK_URL=SECRET)
    listing = subprocess.check_output(["tar", "tzf", site.out / "source.tgz"], text=True)
    assert sorted(listing.split()) == ["Dockerfile", "suite.yaml"]
    [stored] = [words for words, fed in site.calls("gcloud") if fed == f"{SECRET}\n"]
    assert night["env"][0]["valueFrom"]["secretKeyRef"]["name"] == stored[3]
    for words, _ in site.calls("curl"):
        create = methods["cloudscheduler.projects.locations.jobs.create"]
        assert re.fullmatch(f"https://cloudscheduler.googleapis.com{create.pattern}", words[-1])
        assert Path(words[-2].removeprefix("@")).is_file()


def test_a_dry_run_writes_nothing_and_paths_become_the_runners(site):
    module = f"--benchmark_modules={site.pkb.folder}/probe.py"
    plan = json.loads(site.schedule("github", *HOSTED, module, "--dry_run", "--format=json"))
    assert plan["nightly"][:4] == nightly(HOSTED[0], "--benchmark_modules=probe.py")
    assert len(plan["files"]) == 3
    assert "gh secret" not in plan["install"]
    assert not site.out.exists()


def test_suites_with_like_names_get_schedules_of_their_own(site):
    names = set()
    for stem in ("a b", "a_b", "ü" * 100):
        site.pkb.write(f"{stem}.yaml", {"flags": {"cloud": "Local"}})
        printed = site.schedule("cron", f"--benchmark_config_file={stem}.yaml", "--format=json")
        names.add(json.loads(printed)["name"])
    assert len(names) == 3
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{1,50}", name) for name in names)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "one of systemd, cron, github, cloudrun"),
        (["crontab"], "'cron'"),
        (["cron", "--benchmark_config_file="], "needs a suite"),
        (["cron", "--benchmarks=nothing"], "nothing"),
        (["cron", "--run_uri=a"], "no --run_uri"),
        (["cron", "--schedule_time=24:00"], "a time of day"),
        (["cron", "--schedule_dir=suite.yaml/out"], "cannot write"),
        (["systemd", "--metadata=a:b\nc"], "line break"),
        (["cron", f"--webhook_url={TOKEN}"], "must be an address"),
        (["cron", f"--config_override=flags.webhook_url={SECRET}"], "holds a secret"),
        (["cron", f"--imagenet_data_dir=https://a:{TOKEN}@data.invalid/a"], "SECRET_FLAGS"),
        (["github", *HOSTED, f"--mlperf_env=HF_TOKEN={TOKEN}"], "SECRET_FLAGS"),
        (["github", HOSTED[1]], "--history_db=gs://"),
        (["cloudrun", HOSTED[1], "--history_db=h.db"], "--history_db=gs://"),
        (["github", HOSTED[0]], "--schedule_source"),
        (["github", f"--schedule_source=https://a:{TOKEN}@git.invalid/a"], "no password"),
        (["github", *HOSTED, "--deadline_minutes=480"], "--deadline_minutes=300 or less"),
        (["github", *HOSTED, "--data_search_paths=.."], "outside"),
        (["github", *HOSTED, "--project=${{ a }}"], "project"),
        (["cloudrun", *HOSTED, "--gcp_use_iap"], "no gcloud"),
    ],
)
def test_refusals(site, words, cause):
    assert cause in site.schedule(*words, status=1)
    assert not site.out.exists()


def test_a_shipped_yaml_benchmark_brings_its_own_files(site):
    site.suite(["torchtitan"], cloud="GCP", project="lab-project", deadline_minutes=100)
    site.schedule("github", *HOSTED)
    assert any(site.out.iterdir())


def test_a_yaml_benchmarks_files_must_travel_to_a_hosted_runner(site):
    job = {"name": "job", "command": "ls", "metrics": {"a": {"json": "a"}}}
    site.suite(["job"], cloud="GCP", project="lab-project", deadline_minutes=100)
    words = ("github", *HOSTED, "--benchmark_modules=job.yaml")
    site.pkb.write("job.yaml", job | {"files": ["suite.yaml", "../train.py"]})
    assert "files[1]: the runner gets only this folder" in site.schedule(*words, status=1)
    site.pkb.write("job.yaml", job | {"files": ["suite.yaml"]})
    site.schedule(*words)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"project": "lab-project", "webhook_url": SECRET}, "would be committed"),
        ({"project": "lab-project", "mlperf_env": ["A=1", "HF_TOKEN=a"]}, "mlperf_env[1]: this"),
        ({}, "--project"),
    ],
)
def test_suites_that_a_hosted_runner_cannot_take(site, flags, cause):
    site.suite(**flags)
    assert cause in site.schedule("cloudrun", *HOSTED, status=1)
