"""Which runs a command line and a config give."""

from pathlib import Path

import pytest
import yaml

MATRIX = """
    cluster_boot:
      flag_matrix: sizes
      flag_matrix_defs:
        sizes: {zones: [a, b], num_vms: [1, 2]}
        other: {retries: [7]}
"""


def group(**keys):
    return yaml.dump({"cluster_boot": {"vm_groups": {"default": keys}}})


def test_each_level_beats_those_below(plan):
    levels = ["retries", "num_vms", "gpu_count", "boot_disk_size", "data_disk_size"]
    config = {
        "flags": dict.fromkeys(levels, 1),
        "cluster_boot": {
            "flags": dict.fromkeys(levels[1:], 2),
            "flag_zip": "z",
            "flag_zip_defs": {"z": {name: [3] for name in levels[2:]}},
            "flag_matrix": "m",
            "flag_matrix_defs": {"m": {name: [4] for name in levels[3:]}},
        },
    }
    assert plan.flags(yaml.dump(config), "--data_disk_size=5") == [
        dict(zip(levels, [1, 2, 3, 4, 5], strict=True))
    ]


def test_a_matrix_goes_in_name_order_with_the_last_axis_fastest(plan):
    found = [(flags["num_vms"], *flags["zone"]) for flags in plan.flags(MATRIX)]
    assert found == [(1, "a"), (1, "b"), (2, "a"), (2, "b")]
    assert plan.flags(MATRIX, "--flag_matrix=other") == [{"retries": 7}]
    assert "Did you mean 'sizes'?" in plan.error(MATRIX, "--flag_matrix=size")


def test_a_zip_is_the_outermost_axis(plan):
    config = MATRIX + "      flag_zip_defs: {z: {retries: [1, 2], owner: [x, y]}}"
    found = [(f["retries"], f["owner"]) for f in plan.flags(config, "--flag_zip=z")]
    assert found == [(1, "x")] * 4 + [(2, "y")] * 4
    uneven = config.replace("[x, y]", "[x]")
    assert "retries has 2, owner has 1" in plan.error(uneven, "--flag_zip=z")


def test_the_command_line_collapses_an_axis(plan):
    assert [flags["zone"] for flags in plan.flags(MATRIX, "--num_vms=3")] == [["a"], ["b"]]


def test_filters(plan):
    def filtered(text):
        return MATRIX + f"      flag_matrix_filters: {{sizes: {text!r}}}"

    kept = plan.flags(filtered("zones == 'a' and zone == 'a' and num_vms > 1 and retries == 0"))
    assert kept == [{"num_vms": 2, "zone": ["a"]}]
    assert "leaves no run" in plan.error(filtered("num_vms > 2"))
    assert plan.error(filtered("num_vm > 1")) == (
        "config.yaml:7: cluster_boot.flag_matrix_filters.sizes: bad filter: "
        "'num_vm' is not a flag. Did you mean 'num_vms'?"
    )
    assert "not allowed" in plan.error(filtered("open('made', 'w')"))
    assert not Path("made").exists()


def test_limits_on_the_number_of_runs(plan):
    axes = {name: list(range(1, 101)) for name in ("retries", "num_vms", "gpu_count", "owner")}
    config = yaml.dump({"cluster_boot": {"flag_matrix": "m", "flag_matrix_defs": {"m": axes}}})
    assert "100,000,000 runs, more than the limit of 5,000" in plan.error(config)
    assert "limit of 5,000" in plan.error(None, "--num_benchmark_copies=999999999")
    assert [run["uid"] for run in plan(None, "--num_benchmark_copies=2")] == [
        "cluster_boot0",
        "cluster_boot1",
    ]


def test_the_benchmarks_list(plan):
    config = """
        flags: {owner: me}
        benchmarks:
          - cluster_boot: {flags: {num_vms: 2}}
          - mlperf:
          - cluster_boot: {flag_matrix: m, flag_matrix_defs: {m: {retries: [1, 2]}}}
    """
    assert [(run["uid"], run["flags"]) for run in plan(config)] == [
        ("cluster_boot0", {"owner": "me", "num_vms": 2}),
        ("mlperf0", {"owner": "me"}),
        ("cluster_boot1", {"owner": "me", "retries": 1}),
        ("cluster_boot2", {"owner": "me", "retries": 2}),
    ]
    assert [run["uid"] for run in plan(config, "--benchmarks=mlperf")] == ["mlperf0"]


def test_a_null_entry_means_the_defaults_as_in_pkb(plan):
    config = """
        cluster_boot: {flags: {retries: 2}}
        named: {name: cluster_boot, flags: {retries: 3}}
        benchmarks: [{cluster_boot: null}, cluster_boot, {named: null}]
    """
    assert [run["flags"] for run in plan(config)] == [{}, {"retries": 2}, {"retries": 3}]
    assert "asks for the defaults, so the top-level 'cluster_boot' does not" in plan.warnings


def test_named_configs(plan):
    config = "flags: {benchmarks: [quick]}\nquick: {name: mlperf, flags: {mlperf_seed: 3}}"
    [run] = plan(config)
    assert (run["benchmark"], run["name"], run["flags"]) == ("mlperf", "quick", {"mlperf_seed": 3})
    assert "Did you mean 'quick'?" in plan.error(config, "--benchmarks=quik")


def test_overrides_merge_maps_and_replace_the_rest(plan):
    overrides = ["flags.zone=[c]", "flags.owner=a=b", "flags={retries: 2}"]
    flags = [f"--config_override={text}" for text in overrides]
    assert plan.flags("flags: {zone: [a, b], num_vms: 2}", *flags) == [
        {"zone": ["c"], "num_vms": 2, "owner": "a=b", "retries": 2}
    ]
    assert "expected KEY.KEY=VALUE" in plan.error(None, "--config_override=flags.zone")
    assert plan.error(None, "--config_override=mlprf.flags.scale=mini").startswith(
        "--config_override: mlprf: unknown top-level key"
    )


def test_flags_beat_the_spec_and_zones_are_dealt_in_turn(plan):
    config = group(vm_spec={"GCP": {"machine_type": "a", "image": "kept"}}, vm_count=3)
    machines = plan.machines(config, "--machine_type=b", "--zones=x", "--extra_zones=y")
    assert [(m["machine_type"], m["image"], m["zone"]) for m in machines] == [
        ("b", "kept", "x"),
        ("b", "kept", "y"),
        ("b", "kept", "x"),
    ]


def test_only_the_chosen_cloud_is_decoded(plan):
    config = group(vm_spec={"AWS": {"whatever": 1}}, cloud="azure")
    assert "cannot make machines on Azure" in plan.error(config)
    assert plan.machines(config, "--cloud=gcp")[0]["machine_type"] == "n1-standard-2"
    assert "unknown key 'whatever'" in plan.error(config, "--cloud=aws")
    config = "cluster_boot: {vm_groups: {more: {vm_spec: {GCP: {machine_type: e2-small}}}}}"
    assert "no entry for AWS" in plan.error(config, "--cloud=AWS")


def test_local_takes_no_hardware_from_flags(plan):
    [machine] = plan.machines(None, "--cloud=local", "--machine_type=a3-highgpu-8g")
    assert (machine["cloud"], machine.get("machine_type")) == ("Local", None)
    assert "no effect: --machine_type" in plan.warnings


class TestStaticHosts:
    HOSTS = ({"ip_address": "a", "tag": "old"}, {"ip_address": "b", "tag": "new"})

    def test_the_first_ones_are_used(self, plan):
        config = group(static_vms=list(self.HOSTS))
        assert [m["ip_address"] for m in plan.machines(config)] == ["a"]
        assert [m["ip_address"] for m in plan.machines(config, "--static_vm_tags=new")] == ["b"]

    def test_too_few_is_an_error_unless_a_cloud_is_named(self, plan):
        config = group(static_vms=list(self.HOSTS), vm_count=3)
        assert "too few static hosts: it needs 3 and has 2" in plan.error(config)
        for machines in (
            plan.machines(config, "--cloud=GCP"),
            plan.machines(group(static_vms=list(self.HOSTS), vm_count=3, cloud="GCP")),
        ):
            assert [machine["cloud"] for machine in machines] == ["Static", "Static", "GCP"]

    def test_runs_side_by_side_get_different_hosts_of_the_file(self, plan):
        Path("hosts.json").write_text('[{"ip_address": "a"}, {"ip_address": "b"}]')
        runs = plan(
            None, "--static_vm_file=hosts.json", "--num_benchmark_copies=2", "--run_processes=2"
        )
        assert [run["vm_groups"]["default"]["machines"][0]["ip_address"] for run in runs] == [
            "a",
            "b",
        ]

    @pytest.mark.parametrize("address", ["me@host", "host:22", "-oProxyCommand=x", "a b"])
    def test_an_address_is_only_an_address(self, plan, address):
        assert "not a host name" in plan.error(group(static_vms=[{"ip_address": address}]))


def test_tpu_groups_in_old_and_new_spellings(plan):
    config = """
        cluster_boot:
          tpu_groups:
            train: {cloud: GCP, tpu_type: v6e-8, tpu_zone: a}
            eval: {cloud: GCP, tpu_accelerator_type: v3-8, tpu_preemptible: true}
    """
    [run] = plan(config, "--tpu_zone=z")
    found = {name: (g["tpu_type"], g["tpu_zone"]) for name, g in run["tpu_groups"].items()}
    assert found == {"train": ("v6e-8", "z"), "eval": ("v3-8", "z")}


def test_zones_and_extra_zones_are_two_axes_of_one_list(plan):
    config = """
        cluster_boot:
          flag_matrix: pairs
          flag_matrix_defs: {pairs: {zones: [a, b], extra_zones: [a, b, c]}}
          flag_matrix_filters: {pairs: zones < extra_zones}
    """
    assert sorted(flags["zone"] for flags in plan.flags(config)) == [
        ["a", "b"],
        ["a", "c"],
        ["b", "c"],
    ]


def test_a_custom_machine_type(plan):
    config = group(vm_spec={"GCP": {"machine_type": {"cpus": 2, "memory": "7.5GiB"}}})
    assert plan.machines(config)[0]["machine_type"] == "custom-2-7680"


def test_a_typo_in_a_block_that_is_not_to_run(plan):
    assert "Did you mean 'flags'?" in plan.error("mlperf: {flgs: {}}", "--benchmarks=cluster_boot")
