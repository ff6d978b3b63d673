"""`--run_stage`, over several commands."""

import json
import os

import pytest

from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

KEEPS_STATE = """
    import collections
    flags.DEFINE_string("probe_word", "default", "")
    def Prepare(spec):
        spec.kept = {1: (spec.vms[0], {2.5}), "path": Path("/x"), "dict": {"vm": b"raw"}}
        spec.vms[0].mine = collections.defaultdict(list)
        spec.lost = open(os.devnull)
        spec.vms[0].RemoteCommand("echo 7 >made-in-prepare")
    def Run(spec):
        assert spec.kept == {1: (spec.vms[0], {2.5}), "path": Path("/x"), "dict": {"vm": b"raw"}}
        assert spec.vms[0].mine["new"] == []
        value = spec.vms[0].RemoteCommand("cat made-in-prepare")[0]
        return [Sample("kept", value, "", {"word": FLAGS.probe_word})]
"""


@pytest.mark.parametrize("where", ["local", "ssh"])
def test_flags_and_attributes_are_remembered(pkb, request, where, tmp_path_factory):
    place = "--cloud=Local"
    if where == "ssh":
        place = pkb.on_hosts(request.getfixturevalue("sshd").static_vm())
    first = [*pkb.module(KEEPS_STATE), place, "--probe_word=first", "--json_path=out.json"]
    done = pkb(*first, "--run_uri=staged", "--run_stage=provision,prepare")
    assert "Later stages will not have spec.lost" in done.stderr
    assert "--run_uri=staged --run_stage=cleanup,teardown" in done.stdout

    pkb("--run_uri=staged", "--run_stage=run", cwd=tmp_path_factory.mktemp("elsewhere"))
    pkb("--run_stage=run", "--probe_word=second")
    assert pkb.notes() == []
    pkb("--run_uri=staged", "--run_stage=cleanup,teardown")

    samples = pkb.samples("kept")
    found = [(s["value"], s["labels"]["word"], s["labels"]["run_number"]) for s in samples]
    assert found == [(7, "first", "0"), (7, "second", "1")]
    assert samples[0]["run_uri"] == samples[1]["run_uri"]
    assert (pkb.folder / "out.json").read_text().count('"kept"') == 2
    assert pkb.notes() == ["Cleanup"]
    assert not pkb.local_machines()
    assert not pkb.samples("End to End Runtime")
    assert "were torn down" in pkb("--run_stage=run", status=1).stderr
    pkb("--run_stage=teardown")


def test_the_parts_of_prepare(pkb):
    body = """
        del Prepare
        def PrepareSystem(spec): note("system")
        def InstallPackages(spec): note("packages")
        def StartServices(spec): note("services")
    """
    pkb(*pkb.module(body), "--cloud=Local", "--run_stage=provision,prepare_system,install_packages")
    assert pkb.notes() == ["system", "packages"]
    pkb("--run_stage=start_services,run,cleanup,teardown")
    assert pkb.notes()[2:] == ["services", "Run", "Cleanup"]


@pytest.mark.parametrize(("flags", "kept"), [([], 1), (["--always_teardown_on_exception"], 0)])
def test_a_failure_keeps_the_machines_for_a_look(pkb, flags, kept):
    module = pkb.module("def Prepare(spec): 1 / 0")
    pkb(*module, "--cloud=Local", "--run_stage=provision,prepare", *flags, status=1)
    assert len(pkb.local_machines()) == kept
    assert pkb.notes() == ["Cleanup"] * (1 - kept)


def test_machines_cannot_be_forgotten_or_swapped(pkb):
    first = [*pkb.module(), "--cloud=Local", "--run_uri=held", "--run_stage=provision"]
    pkb(*first)
    assert "still has machines" in pkb(*first, status=1).stderr
    assert "Put them back" in pkb("--run_stage=teardown", "--num_vms=2", status=1).stderr
    pkb("--run_stage=teardown")
    assert not pkb.local_machines()


def test_a_file_that_is_gone_is_asked_for_by_name(pkb):
    config = "flags: {cloud: Local}"
    piped = "--benchmark_config_file=/dev/stdin"

    def with_pipe(*flags, status=0):
        reading, writing = os.pipe()
        with open(writing, "w") as pipe:
            pipe.write(config)
        with open(reading) as pipe:
            return pkb(*flags, stdin=pipe, status=status)

    with_pipe(*pkb.module(), piped, "--run_uri=u", "--run_stage=provision")
    (pkb.folder / "probe.py").rename(pkb.folder / "moved.py")
    assert f"Run u was started with {piped}" in pkb("--run_stage=teardown", status=1).stderr
    said = with_pipe(piped, "--run_stage=teardown", status=1).stderr
    assert "probe.py now. Put it back, or give --benchmark_modules again" in said
    with_pipe(piped, "--run_stage=teardown", "--benchmark_modules=moved.py")
    assert not pkb.local_machines()


def test_there_must_be_a_run_to_go_on_with(pkb):
    assert "There is no run absent" in pkb.refusal("--run_stage=run", "--run_uri=absent")


def test_one_controller_at_a_time(pkb):
    module = pkb.module("def Run(spec): note('Run'); time.sleep(300)")
    pkb.start(*module, "--cloud=Local")
    wait_until(lambda: "Run" in pkb.notes())
    assert "Another pkb is working" in pkb("--run_stage=teardown", status=1).stderr
    same = f"--run_uri={pkb.run_folder.name}"
    assert "Another pkb is working" in pkb(*module, "--cloud=Local", same, status=1).stderr


def test_a_newer_format_is_refused(pkb):
    pkb(*pkb.module(), "--cloud=Local", "--run_stage=provision")
    launch = pkb.run_folder / "launch.json"
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"format": 99}))
    assert "newer accelbench" in pkb("--run_stage=teardown", status=1).stderr


def test_a_later_stage_cannot_take_another_points_machines(pkb):
    config = pkb.write(
        "c.yaml", "probe: {flag_matrix: m, flag_matrix_defs: {m: {retries: [1, 2]}}}"
    )
    pkb(
        *pkb.module(),
        f"--benchmark_config_file={config}",
        "--cloud=Local",
        "--run_stage=provision,prepare",
    )
    assert "{'retries': 1}" in pkb("--run_stage=run", "--retries=2", status=1).stderr


def test_a_stage_for_some_runs_does_not_strand_the_others(pkb):
    pkb(
        pkb.module()[0],
        "--benchmarks=probe,cluster_boot",
        "--cloud=Local",
        "--run_stage=provision,prepare",
    )
    assert "still held" in pkb("--run_stage=run,cleanup,teardown", "--benchmarks=probe").stdout
    pkb("--run_stage=cleanup,teardown")
    assert not pkb.local_machines()


def test_run_needs_prepare(pkb):
    pkb(*pkb.module(), "--cloud=Local", "--run_stage=provision")
    assert "has not been through prepare" in pkb("--run_stage=run", status=1).stderr


@pytest.mark.parametrize(
    "secret", ["--probe_token=hush", "--config_override=flags.probe_token=hush"]
)
def test_a_secret_is_asked_for_again_and_a_number_is_no_secret(pkb, secret):
    body = """
        flags.DEFINE_string("probe_token", "", "")
        flags.DEFINE_integer("probe_max_token", 1, "")
    """
    pkb(
        *pkb.module(body),
        secret,
        "--probe_max_token=7",
        "--cloud=Local",
        "--run_stage=provision,prepare",
    )
    assert "hush" not in (pkb.run_folder / "launch.json").read_text()
    assert "again: secrets are not remembered" in pkb("--run_stage=run", status=1).stderr
    pkb("--run_stage=run", secret)
    assert pkb.samples("answer")[0]["labels"]["probe_max_token"] == "7"
    pkb("--run_stage=teardown")


def test_a_lost_prerequisite_does_not_block_teardown(pkb):
    data = pkb.write("data", "")
    module = pkb.module("def CheckPrerequisites(config): (HERE / 'data').stat()")
    pkb(*module, "--cloud=Local", "--run_stage=provision")
    data.unlink()
    pkb("--run_stage=teardown")
    assert not pkb.local_machines()


def test_a_set_of_runs_goes_on_where_a_retry_finds_it(pkb):
    body = """
        def Run(spec):
            done = spec.progress.get("done", 0)
            note(f"Run {done}")
            if spec.run_number == 1:
                raise errors.Benchmarks.KnownIntermittentError("The machine is gone.")
            spec.progress["done"] = done + 1
            return [Sample("member", done, "")]

        def HasMoreRuns(spec): return spec.progress.get("done", 0) in (1, 2)
    """
    pkb(*pkb.module(body), "--cloud=Local", "--retries=1")
    assert pkb.values("member") == [0, 1, 2]
    assert pkb.notes().count("Prepare") == 2
