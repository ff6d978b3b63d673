"""A secret is planted in every flag that takes text, and all that is written is searched for it."""

import itertools
import os

import pytest
from absl.flags import FLAGS

from accelbench import registry
from accelbench.cli import main
from accelbench.config import secrets
from accelbench.config.flag_schema import FlagGroup, core_groups
from accelbench.runner.catalog import Catalog

MARK = "zq7planted"
"""Sought in lower case and without punctuation, which is how a cloud's labels would have it."""
PLANTS = {
    "password": f"https://bob:{MARK}-A1@127.0.0.1:9/a.tar",
    "signature": f"https://127.0.0.1:9/a.tar?sig={MARK}{'A1%2B' * 100}&se=2030",
    "variable": f"HF_TOKEN={MARK}-B2",
    "label": f"api_key:{MARK}-C3",
}
# It repeats all that it was given, in every way that a benchmark can.
GOSSIP = """
import logging

flags.DEFINE_string("probe_token", None, "")
flags.DEFINE_string("probe_text", None, "")
flags.DEFINE_list("probe_list", None, "")

def Run(spec):
    told = {name: FLAGS[name].value for name in spec.config.flags}
    told |= {"inherited": os.environ.get("MY_TOKEN")}
    spec.told = said = " ".join(map(str, told.values()))
    logging.warning("Told %r", told)
    vm = spec.vms[0]
    vm.RobustRemoteCommand('echo "$SAID" | tee said >&2', env={"SAID": said})
    vm.PullFile(spec.output_folder, "said")
    yield Sample("answer", 42, "units", told)
    vm.RemoteCommand(["bash", "-c", 'echo "$0"; exit 3', said])
"""
QUIET = [f"--norecord_{name}" for name in ("lscpu", "proccpu", "cpu_vuln", "gcc", "glibc")]


def takes_text(groups):
    options = (option for group in groups for option in group.options.values())
    return [each.name for each in options if each.kind is str and not each.choices]


def text_flags():
    """Each, with the flags that make it count."""
    found = dict.fromkeys(takes_text(core_groups()), ("--benchmarks=mlperf",))
    for entry in registry.entry_points(registry.OPTIONS):
        cloud = entry.module.split(".")[-2]
        names = takes_text([FlagGroup.of(entry.load())])
        found |= dict.fromkeys(names, (f"--cloud={cloud}",))
    catalog = Catalog(None)
    for name in catalog:
        found |= dict.fromkeys(takes_text(catalog[name].flag_groups()), (f"--benchmarks={name}",))
    return found


@pytest.fixture
def leaks(lab, pkb, capfd, monkeypatch):
    """Gives a command to a process that knows no secret, and says where the mark turned up."""
    monkeypatch.chdir(pkb.folder)
    monkeypatch.setenv("HOME", str(pkb.folder))
    monkeypatch.setenv("XDG_STATE_HOME", str(pkb.folder / "state"))
    searched = {}

    def search(*words):
        secrets._replacements.clear()
        main.main(words)
        for name in [name for name in FLAGS if name.startswith("probe_")]:
            delattr(FLAGS, name)
        found = {"the console": "".join(capfd.readouterr()).encode()}
        for path in pkb.folder.rglob("*"):
            if path.is_file() and searched.get(path) != path.stat().st_mtime_ns:
                searched[path], found[path] = path.stat().st_mtime_ns, path.read_bytes()
        return [(words[-1], str(at)) for at, text in found.items() if MARK.encode() in text.lower()]

    return search


@pytest.mark.slow
@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_no_plan_or_schedule_shows_it(leaks, pkb, plant):
    pkb.write("suite.yaml", {"flags": {"project": "lab-project", "deadline_minutes": 60}})
    suite = "--benchmark_config_file=suite.yaml"
    hosted = ("--history_db=gs://lab/history", "--schedule_source=https://127.0.0.1/a.git")
    flags, found = text_flags(), []
    assert {"imagenet_data_dir", "mlperf_env", "mlcube_run_args", "metadata"} < flags.keys()
    for name, context in flags.items():
        planted = f"--{name}={plant}"
        found += leaks("--dry_run", "--format=json", suite, *context, planted)
        found += leaks("schedule", "github", suite, *hosted, *context, planted)
    assert not found


@pytest.mark.slow
def test_no_night_keeps_it(leaks, pkb):
    """The engine treats all benchmarks' flags alike, so the probe's stand for them."""
    pkb.write("suite.yaml", {"flags": {"cloud": "Local", "create_failed_run_samples": True}})
    night = ["nightly", "--benchmark_config_file=suite.yaml", *pkb.module(GOSSIP), *QUIET]
    night += ["--csv_path=out.csv", "--junit_path=junit.xml", "--log_level=debug"]
    plants = [*zip(takes_text(core_groups()), itertools.cycle(PLANTS.values()), strict=False)]
    plants += itertools.product(["metadata", "probe_token", "probe_list"], PLANTS.values())
    found = []
    for name, plant in plants:
        found += leaks(*night, f"--{name}={plant}")
    assert not found
    assert "(secret)" in (pkb.folder / "out.csv").read_text()


def test_a_token_that_a_job_inherits_and_prints_is_not_kept(leaks, pkb, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", f"{MARK}-D4")
    assert not leaks(*pkb.module(GOSSIP), "--cloud=Local", *QUIET, f"--temp_dir={pkb.temp_dir}")
    assert "*" * 13 in (pkb.run_folder / "probe0/said").read_text()


@pytest.mark.parametrize(
    "flag",
    [
        f"--probe_text={MARK}",
        f"--probe_list=A={MARK}-E5,B={MARK}-F6",
        f"--metadata=pin:{MARK}",
        f"--config_override=flags.probe_text={MARK}-G7",
    ],
)
def test_nothing_in_the_secret_variable_is_kept(leaks, pkb, monkeypatch, flag):
    monkeypatch.setenv("ACCELBENCH_SECRET_FLAGS", flag)
    module = pkb.module("""
        flags.DEFINE_string("probe_text", None, "")
        flags.DEFINE_list("probe_list", None, "")
        """)
    assert not leaks(*module, "--cloud=Local", *QUIET, f"--temp_dir={pkb.temp_dir}")
    assert "Cleanup" in pkb.notes()


def test_a_later_stage_does_not_take_the_mask_for_a_value(pkb):
    secret = {"env": os.environ | {"ACCELBENCH_SECRET_FLAGS": "--ssh_connect_timeout=12.34567"}}
    pkb(*pkb.module(), "--cloud=Local", "--run_stage=provision", **secret)
    pkb("--run_stage=prepare", **secret)
    pkb("--run_stage=cleanup,teardown")


def test_an_address_is_asked_for_again_but_not_to_give_machines_back(pkb):
    module = pkb.module("""
        flags.DEFINE_string("probe_text", None, "")
        def Prepare(spec):
            spec.kept = FLAGS.probe_text
            note(spec.kept)
        """)
    address = f"--probe_text={PLANTS['password']}"
    pkb(*module, "--cloud=Local", "--run_stage=provision", address)
    assert MARK not in (pkb.run_folder / "launch.json").read_text()
    assert "Give --probe_text again" in pkb("--run_stage=prepare", status=1).stderr
    pkb("--run_stage=prepare", address)
    pkb("--run_stage=cleanup,teardown")
    assert pkb.notes() == [PLANTS["password"], "Cleanup"]
    assert MARK not in (pkb.run_folder / "probe0/state.json").read_text()


@pytest.mark.parametrize(("value", "cause"), [(f"--a='{MARK}", "quote"), (MARK, "--NAME=VALUE")])
def test_a_mistake_in_the_secret_variable_is_named_and_not_shown(pkb, value, cause):
    message = pkb.refusal(env=os.environ | {"ACCELBENCH_SECRET_FLAGS": value})
    assert cause in message
    assert MARK not in message
