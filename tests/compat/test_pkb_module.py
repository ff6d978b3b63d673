"""A module in PKB's style, with nothing changed but its imports."""

import json

import pytest

from accelbench import errors
from accelbench.compat import background_tasks, flag_util, regex_util, vm_util

MODULE = '''
    import enum
    import logging
    from absl import flags
    from accelbench import benchmark_spec, errors, sample
    from accelbench.compat import background_tasks, configs, regex_util, vm_util
    from accelbench.compat import data, flag_util, hpc_util, linux_packages, virtual_machine
    import beside

    class Mode(enum.Enum):
        FAST = 1
        SLOW = 2

    FLAGS = flags.FLAGS
    _COUNT = flags.DEFINE_integer("ported_count", 1, "How many.", lower_bound=1)
    flags.DEFINE_list("ported_sizes", ["1"], "Sizes.")
    flags.DEFINE_multi_string("ported_tag", [], "Tags.")
    flags.DEFINE_string("ported_version", "1", "Version.")
    flags.DEFINE_string("ported_input", "mine/beside.py", "A data file.")
    flags.DEFINE_boolean("ported_check", True, "Check.")
    flags.DEFINE_enum_class("ported_mode", Mode.FAST, Mode, "Mode.")
    flag_util.DEFINE_integerlist("ported_depths", flag_util.IntegerList([1, (4, 5)]), "Depths.")
    flags.register_validator("ported_count", lambda n: n != 13, "is unlucky")

    BENCHMARK_NAME = "ported"
    BENCHMARK_CONFIG = """
    ported:
      description: Written for PKB.
      flags:
        ported_count: 2
      vm_groups:
        workers:
          vm_spec: *default_single_core
          disk_spec: *default_500_gb
    """

    def GetConfig(user_config):
        config = configs.LoadConfig(BENCHMARK_CONFIG, user_config, BENCHMARK_NAME)
        if FLAGS["num_vms"].present:
            config["vm_groups"]["workers"]["vm_count"] = FLAGS.num_vms
        return config

    def CheckPrerequisites(benchmark_config):
        if benchmark_config.vm_groups["workers"].vm_count > 5:
            raise errors.Config.InvalidValue("too many workers")
        assert data.ResourceExists("mine/beside.py") and not data.ResourceExists("absent")
        data.ResourcePath(FLAGS.ported_input)

    @vm_util.Retry(poll_interval=0, retryable_exceptions=(errors.Error,))
    def _AwaitServer(vm: virtual_machine.BaseVirtualMachine):
        vm.RemoteCommand("test -e up || { touch up; false; }")

    def _Install(vm, text="1.5"):
        _AwaitServer(vm)
        vm.RemoteCommand(f"test -d {vm_util.VM_TMP_DIR}")
        vm.RemoteCommand(f"echo 'rate: OLD' > {vm.GetScratchDir()}/conf")
        vm_util.ReplaceText(vm, "O(L)D", text, f"{vm.GetScratchDir()}/con*")

    def Prepare(spec: benchmark_spec.BenchmarkSpec):
        spec.always_call_cleanup = True
        logging.info("Only for the log file")
        background_tasks.RunThreaded(_Install, [((vm,), {"text": "2.5"}) for vm in spec.vms])

    def Run(spec):
        print("chatter")
        vm = spec.vm_groups["workers"][-1]
        stdout, _ = vm.RobustRemoteCommand(f"cat {vm.GetScratchDir()}/conf")
        vm.PullFile(vm_util.GetTempDir(), f"{vm.GetScratchDir()}/conf")
        seen = [_COUNT.value, FLAGS.ported_sizes, FLAGS.ported_tag, FLAGS.ported_version]
        seen += [FLAGS.ported_check, FLAGS.ported_mode.name, FLAGS.cloud, FLAGS.run_uri]
        hpc_util.CreateMachineFile(spec.vms, lambda vm: 4, "mpi/hosts")
        seen += [len(spec.vms), FLAGS.ported_depths, linux_packages.INSTALL_DIR]
        seen += spec.vms[0].RemoteCommand("cat mpi/hosts")[0].splitlines()
        rate = regex_util.ExtractAllMatches(r"rate: (.*)", stdout)[0]
        labels = {"seen": seen, "cpu_model": "its own"}
        return [sample.Sample(beside.METRIC, 0, "MB/s", labels)._replace(value=rate)]

    def Cleanup(spec):
        pass
'''


@pytest.fixture
def ported(pkb):
    pkb.write("mine/beside.py", "METRIC = 'rate'")
    return [f"--benchmark_modules={pkb.write('mine/ported.py', MODULE)}", "--benchmarks=ported"]


def test_it_runs(pkb, ported):
    config = pkb.write(
        "c.yaml", "flags: {ported_sizes: [4, 8], ported_version: 3.10, ported_depths: [1-2, 8]}"
    )
    flags = ["--ported_tag=a", "--ported_tag", "b", "--noported_check", "--ported_mode=slow"]
    done = pkb(
        *ported,
        *flags,
        f"--benchmark_config_file={config}",
        "--cloud=Local",
        "--num_vms=2",
        "--run_uri=u",
    )
    [sample] = pkb.samples("rate")
    assert sample["value"] == 2.5
    assert sample["labels"]["seen"] == str(
        [
            2,
            [4, 8],
            ["a", "b"],
            "3.10",
            False,
            "SLOW",
            "Local",
            "u",
            2,
            [1, 2, 8],
            "/opt/pkb",
            "localhost slots=4",
            "127.0.0.1 slots=4",
        ]
    )
    assert (pkb.run_folder / "conf").exists()
    assert "Only for the log file" in (pkb.run_folder / "pkb.log").read_text()
    assert "Only for the log file" not in done.stderr
    assert "chatter" not in done.stdout


def test_its_flags_are_listed_planned_and_checked(pkb, ported):
    assert "Written for PKB." in pkb("list", *ported).stdout
    assert "--ported_count=1" in pkb(*ported, "--helpmatch=ported").stdout
    plan = pkb(*ported, "--dry_run", "--format=json", "--config_override=flags.ported_count=3")
    assert json.loads(plan.stdout)["runs"][0]["flags"] == {"ported_count": 3}
    assert "expected a positive integer, got 'x'" in pkb.refusal(*ported, "--ported_count=x")
    assert "is unlucky" in pkb.refusal(*ported, "--ported_count=13")
    assert "Did you mean 'ported_count'?" in pkb.refusal(*ported, "--ported_cont=1")
    assert "too many workers" in pkb.refusal(*ported, "--num_vms=6")
    assert "Cannot find the data file absent in ." in pkb.refusal(*ported, "--ported_input=absent")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("from perfkitbenchmarker import configs", "from accelbench.compat"),
        ("def Run(:", "SyntaxError"),
        ("del Cleanup", "it lacks Cleanup"),
        ("flags.DEFINE_string('cloud', '', '')", "defined twice"),
        ("BENCHMARK_CONFIG = 'other: {}'", "no top-level key 'probe'"),
        ("def GetConfig(config): return config['x']", "KeyError: 'x' (during GetConfig)"),
    ],
)
def test_a_broken_module_gets_one_message(pkb, body, message):
    assert message in pkb.refusal(*pkb.module(body), "--cloud=Local")


def test_regex_util():
    assert regex_util.ExtractFloat(f"=({regex_util.FLOAT_REGEX})", "x=-1.5e3") == -1500
    assert regex_util.ExtractInt(r"(\d+)", "a12") == 12
    with pytest.raises(regex_util.NoMatchError):
        regex_util.ExtractAllMatches("x", "abc")
    with pytest.raises(regex_util.TooManyMatchesError):
        regex_util.ExtractExactlyOneMatch("a", "aa")


def test_run_threaded_makes_every_call_and_reports_all_failures():
    made = []

    def work(number):
        made.append(number)
        if number % 2:
            raise errors.Benchmarks.QuotaFailure(f"no {number}")

    assert background_tasks.RunThreaded(str, [(1, 2), 3]) == ["(1, 2)", "3"]
    with pytest.raises(errors.VmUtil.ThreadException, match="no 1\nno 3") as failure:
        background_tasks.RunThreaded(work, range(5), max_concurrent_threads=2)
    assert (sorted(made), failure.value.substatus) == ([0, 1, 2, 3, 4], "QUOTA_EXCEEDED")


def test_run_parallel_threads():
    calls = [(int, ["ff"], {"base": 16}), (max, (1, 2), {})]
    assert background_tasks.RunParallelThreads(calls, None) == [255, 2]


@pytest.mark.parametrize(
    ("given", "numbers"),
    [
        ("1,3,5-7", [1, 3, 5, 6, 7]),
        ("8-32-12", [8, 20, 32]),
        ("3-1", [3, 2, 1]),
        ("-9,-3:4:2", [-9, -3, -1, 1, 3]),
        (4, [4]),
        ([1, "2-3"], [1, 2, 3]),
    ],
)
def test_integer_lists(given, numbers):
    assert flag_util.IntegerListParser().parse(given) == numbers


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("1,x", "'x' is neither"),
        ("1.5", "'1.5' is neither"),
        ("1-5-0", "cannot be 0"),
        ("1-99999999999999999999", "more than 100,000"),
        ("1-3,3", "greater than the one before"),
    ],
)
def test_bad_integer_lists(given, message):
    with pytest.raises(ValueError, match=message):
        flag_util.IntegerListParser(flag_util.IntegerListParser.EXCEPTION).parse(given)


@pytest.mark.parametrize(
    ("limits", "raised", "count"),
    [
        ({"max_retries": 2, "timeout": -1}, vm_util.RetriesExceededRetryError, 3),
        ({"timeout": 0}, vm_util.TimeoutExceededRetryError, 1),
        ({"timeout": -1, "retryable_exceptions": (KeyError,)}, OSError, 1),
    ],
)
def test_retry_gives_up_and_says_why(limits, raised, count):
    calls = []

    @vm_util.Retry(poll_interval=0, **limits)
    def connect():
        calls.append(1)
        raise OSError("refused")

    with pytest.raises(raised, match="refused"):
        connect()
    assert len(calls) == count
