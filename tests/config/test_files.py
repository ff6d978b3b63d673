"""Config files as people save them, their imports, and what is wrong with them."""

import json
from pathlib import Path

import pytest

from accelbench.cli import request
from accelbench.runner import budget

CLEAN = "#import base.yaml\ncluster_boot:\n  flags:\n    owner: Zoë\n    num_vms: *two\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "  \r\n").encode("utf-8-sig"),
        CLEAN.rstrip().encode(),
    ],
    ids=range(5),
)
def test_however_it_was_saved(plan, saved):
    Path("base.yaml").write_text("numbers: {two: &two 2}\n", "utf-8-sig")
    assert plan.flags(saved) == [{"owner": "Zoë", "num_vms": 2}]


@pytest.mark.parametrize(
    ("encoding", "line"), [("utf-16", 1), ("utf-16-le", 1), ("utf-32-be", 1), ("cp1252", 4)]
)
def test_another_encoding_is_refused_with_its_line(plan, encoding, line):
    text = CLEAN if encoding == "cp1252" else CLEAN.replace("ë", "e")
    said = plan.error(text.encode(encoding))
    assert said == f"config.yaml:{line}: it is not UTF-8 text. Save it as UTF-8."


def test_imports_are_recursive_once_each_and_replace_top_level_keys(plan):
    Path("lib").mkdir()
    Path("lib/a.yaml").write_text("#import b.yaml\n#import config.yaml\nflags: {retries: *n}\n")
    Path("lib/b.yaml").write_text("#import a.yaml\nflags: {owner: b, num_vms: &n 3}\n")
    assert plan.flags("#import lib/a.yaml\n#import lib/b.yaml\n") == [{"retries": 3}]


def test_an_import_below_the_top_is_a_comment(plan):
    assert plan.flags("# A title\n#import absent.yaml\n") == [{}]


def test_an_error_in_an_import_names_that_file(plan):
    Path("base.yaml").write_text("\n\nflags: {num_vms: many}\n")
    assert plan.error("#import base.yaml\n").startswith("base.yaml:3: flags.num_vms: ")
    assert plan.error("#import absent.yaml\n").startswith("config.yaml:1: #import: cannot find")


@pytest.mark.parametrize("header", ["", "#import default_config_constants.yaml\n"])
@pytest.mark.parametrize(
    ("anchor", "machine_type"), [("single", "n1-standard-1"), ("dual", "n4-standard-2")]
)
def test_default_anchors(plan, header, anchor, machine_type):
    group = f"{{vm_spec: *default_{anchor}_core, disk_spec: *default_50_gb}}"
    [machine] = plan.machines(f"{header}cluster_boot: {{vm_groups: {{default: {group}}}}}")
    assert (machine["machine_type"], machine["disks"][0]["disk_size"]) == (machine_type, 50)


def test_text_that_looks_like_a_number_stays_as_typed(plan):
    config = "flags: {image: 3.10, owner: no, project: 0123, image_family: 2024-01-05}"
    assert plan.flags(config, "--config_override=flags.os_type=22.40") == [
        {"image": "3.10", "owner": "no", "project": "0123", "image_family": "2024-01-05"}
        | {"os_type": "22.40"}
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("mlprf: {}", "1: mlprf: unknown top-level key 'mlprf'. Did you mean 'mlperf'?"),
        ("flag: {}", "1: flag: unknown top-level key 'flag'. Did you mean 'flags'?"),
        ("mine: {name: mlprf}", "1: mine.name: unknown benchmark 'mlprf'. Did you mean 'mlperf'?"),
        ("benchmarks:\n- mlperf:\n- mlprf:", "3: benchmarks[1]: unknown benchmark 'mlprf'."),
        ("benchmarks:\n- mlperf:\n  flags: {}", "2: benchmarks[0]: expected one benchmark"),
        ("static_vms: []", "1: static_vms: 'static_vms' has no effect at the top level."),
        ("cluster_boot:\n  vm_group: {}", "2: cluster_boot.vm_group: unknown key 'vm_group'. Did"),
        ("cluster_boot: [1]", "1: cluster_boot: expected a map of keys and values, got a list."),
        ("flags:\n  num_vm: 2", "2: flags.num_vm: unknown flag 'num_vm'. Did you mean 'num_vms'?"),
        ("flags:\n  num_vms: two", "2: flags.num_vms: expected a whole number, got 'two'."),
        ("flags:\n  num_vms: 1.5", "2: flags.num_vms: expected a whole number, got 1.5."),
        ("flags:\n  num_vms: true", "2: flags.num_vms: expected a whole number, got True."),
        ("flags:\n  num_vms: 0", "2: flags.num_vms: must be at least 1, got 0."),
        ("flags:\n  dlio_search_up_to: 1000000000", "2: flags.dlio_search_up_to: must be at most"),
        ("flags:\n  timeout_minutes: .nan", "2: flags.timeout_minutes: expected a number"),
        ("flags:\n  cloud: GPC", "2: flags.cloud: 'GPC' is not allowed. Did you mean 'GCP'?"),
        ("flags:\n  owner: [a]", "2: flags.owner: expected text, got a list."),
        ("cluster_boot:\n  flags: {json_path: x}", "2: cluster_boot.flags.json_path: this flag ap"),
        ("- mlperf", "1: expected a map of keys and values, got a list."),
        (
            "cluster_boot:\n vm_groups:\n  default:\n   vm_spec:\n    GCP:\n     machine_typ: x",
            "6: cluster_boot.vm_groups.default.vm_spec.GCP.machine_typ: unknown key 'machine_typ'. "
            "Did you mean 'machine_type'?",
        ),
    ],
)
def test_bad_input_is_located(plan, config, message):
    assert plan.error(config).startswith(f"config.yaml:{message}")


def test_anchor_holders_pass_and_pkb_benchmarks_that_we_lack_only_warn(plan):
    config = "anything: [&one {a: 1}]\niperf: {flags: {x: 1}}\nnetwork: {name: netperf}\n"
    assert len(plan(config, "--cloud=Local")) == 1
    assert [line.split(": ")[2] for line in plan.warnings.splitlines()] == ["iperf", "network"]
    assert "does not have PKB's benchmark 'iperf'" in plan.error(config, "--benchmarks=iperf")


def test_files_that_are_not_configs(plan):
    assert "not UTF-8 text" in plan.error(b"\x89PNG\r\n\x1a\n\0\0\0")
    assert "config.yaml is empty" in plan.error(b"\n")
    assert "limit of 1 MiB" in plan.error(b"#" * (2**20 + 1))
    assert "limit of 1 MiB" in plan.error(None, "--benchmark_config_file=/dev/zero")
    assert "Is a directory" in plan.error(None, "--benchmark_config_file=.")
    assert "cannot find absent" in plan.error(None, "--benchmark_config_file=absent")


def test_a_static_vm_file(plan):
    hosts = [
        {"ip_address": f"gpu{n}", "user_name": "me", "keyfile_path": "~/k", "ssh_port": 2200}
        | {"scratch_disk_mountpoints": ["/a,b"], "local_disks": ["/dev/sdb"], "password": "hush"}
        for n in (1, 2)
    ]
    Path("hosts.json").write_text(json.dumps(hosts, indent="\t"), "utf-8-sig")
    machines = plan.machines(None, "--static_vm_file=hosts.json", "--num_vms=2")
    assert [(m["ip_address"], m["ssh_private_key"]) for m in machines] == [
        ("gpu1", "~/k"),
        ("gpu2", "~/k"),
    ]
    assert [disk.get("mount_point") for disk in machines[0]["disks"]] == ["/a,b", None]
    assert "hush" not in str(machines)

    Path("hosts.json").write_text('[\n{"ip_address": "a",\n "keyfile": "k"}]')
    assert plan.error(None, "--static_vm_file=hosts.json") == (
        "hosts.json:3: [0].keyfile: unknown key 'keyfile'. Did you mean 'keyfile_path'?"
    )


def test_a_number_padded_with_zeros_is_decimal_as_on_the_command_line(plan):
    config = "flags: {retries: 010, timeout_minutes: 064, num_vms: 08}"
    assert plan.flags(config) == [{"retries": 10, "timeout_minutes": 64, "num_vms": 8}]


def test_a_static_vm_file_may_have_comments_and_any_escape_of_json(plan):
    key = "/keys/\U0001f511/\\ud83d\\udd11"
    Path("hosts.json").write_text(
        f"// ours\n{json.dumps([{'ip_address': 'a', 'keyfile_path': key}])}"
    )
    [machine] = plan.machines(None, "--static_vm_file=hosts.json")
    assert machine["ssh_private_key"] == key


def test_no_default_deadline_is_longer_than_a_cloud_takes():
    runs = (asked := request.read(["--run_stage_time=5e6"])).planner.runs()
    [allowance] = budget.allowances(runs, asked.catalog, asked.invocation, "abcd1234", {}).values()
    assert allowance.seconds == 120 * 24 * 3600
