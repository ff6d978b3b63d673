"""NVIDIA's harness, as far as it needs no machine."""

import json
import runpy
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.inference.nvidia import fit, rates, registration, systems
from accelbench.benchmarks.inference.nvidia.rounds import ROUNDS, choose
from accelbench.mlperf.loadgen import Run
from tests.driver import ROOT

NVIDIA = ["--benchmarks=mlperf_inference", "--mlperf_implementation=nvidia"]
PLANNED = [*NVIDIA, "--project=my-project", "--dry_run", "--container_image=harness"]
SYSTEM_LIST = "code/common/system_list.py"
V1_SYSTEMS = ["T4x1", "T4x8", "A10x1", "A30x1", "A30-MIG_1x1g.6gb", "A100-SXM4-40GBx1", "default"]


def gpus(pci_id, capability, memory_gib, count=1):
    return systems.Gpus("a 'GPU'", pci_id, capability, memory_gib, ("GPU-0",) * count, "580.1")


def register(round_name, found, model, scenario, files):
    code = SimpleNamespace(read=files.__getitem__, paths=lambda _: list(files))
    request = registration.Request(code, ROUNDS[round_name], found, model, scenario)
    return registration.register(request)


class TestRounds:
    @pytest.mark.parametrize(
        ("model", "asked", "chosen"),
        [
            ("bert", None, "v3.0"),
            ("bert", "1.0", "v1.0"),
            ("ssd-mobilenet", None, "v1.0"),
            ("llama2-70b", None, "v5.1"),
        ],
    )
    def test_the_default_is_pkbs_or_one_with_the_model(self, model, asked, chosen):
        assert choose(model, asked).name == chosen

    @pytest.mark.parametrize(
        ("model", "round_name", "capability", "way_out"),
        [
            ("ssd-mobilenet", "v1.0", 6.1, "=ours --mlperf_inference_provider=cpu."),
            ("ssd-mobilenet", "v1.0", 8.9, "Use --mlperf_implementation=ours."),
            ("bert", "v1.0", 6.1, "On a machine with T4 or A100"),
            ("bert", "v1.0", 9.0, "--mlperf_inference_version=v3.0."),
            ("llama2-70b", "v5.1", 9.0, "On a machine with B200 GPUs"),
        ],
    )
    def test_what_a_round_cannot_drive(self, model, round_name, capability, way_out):
        plan = SimpleNamespace(name=model, round=ROUNDS[round_name])
        with pytest.raises(errors.Config.InvalidValue) as refusal:
            fit.check_capability(plan, "GPU", capability)
        assert f"compute capability {capability}" in str(refusal.value)
        assert way_out in str(refusal.value)


class TestBeforeProvisioning:
    def test_a_plan(self, pkb):
        plan = pkb(*PLANNED, "--mlperf_benchmark=ssd-mobilenet", "--format=json").stdout
        assert "a2-highgpu-1g" in json.dumps(json.loads(plan)["runs"][0]["requests"])

    def test_without_an_image_it_points_to_nvidias_instructions(self, pkb):
        said = pkb.refusal(*PLANNED[:-1], "--mlperf_benchmark=bert")
        assert "needs --container_image" in said
        assert (
            "closed/NVIDIA/README.md of https://github.com/mlcommons/inference_results_v3.0" in said
        )

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("ssd-mobilenet --machine_type=g2-standard-4", "L4 has compute capability 8.9"),
            ("bert --machine_type=n1-standard-8 --gpu_type=v100 --gpu_count=1", "capability 7.0"),
            ("ssd-mobilenet --mlperf_inference_scenarios=Server", "has no Server. It has: Single"),
            ("resnet", "holding data/imagenet/*"),
            ("bert --scale=mini", "only at --scale=full or short"),
            ("bert --mlperf_inference_gpus=1", "has 1, so no 1"),
            ("bert --mlperf_inference_qps=2.5", "only whole numbers"),
            ("bert --mlperf_inference_run_args=--name=a;b", "expected one --name"),
        ],
    )
    def test_refusals(self, pkb, flags, message):
        assert message in pkb.refusal(*PLANNED, *f"--mlperf_benchmark={flags}".split())


class TestNearestSystem:
    @pytest.mark.parametrize(
        ("found", "match"),
        [
            pytest.param(gpus("249C", 8.6, 16), ("A10x1", False, 1), id="RTX 3080 Laptop"),
            pytest.param(gpus("1E07", 7.5, 11, 2), ("T4x1", False, 2), id="two RTX 2080 Ti"),
            pytest.param(gpus("1DB1", 7.0, 16), ("T4x1", False, 1), id="V100"),
            pytest.param(gpus("20B5", 8.0, 80), ("A100-SXM4-40GBx1", False, 1), id="by memory"),
            pytest.param(gpus("1EB8", 7.5, 15, 4), ("T4x1", False, 4), id="four T4"),
            pytest.param(gpus("1EB8", 7.5, 15, 8), ("T4x8", True, 1), id="eight T4"),
        ],
    )
    def test_choice(self, found, match):
        assert systems.nearest(found, V1_SYSTEMS, ROUNDS["v1.0"].gpus) == systems.Match(*match)


class TestRegistration:
    @pytest.fixture
    def v1(self):
        return {
            "configs/ssd-mobilenet/Offline/config.json": json.dumps({"T4x1": {}, "A10x1": {}}),
            SYSTEM_LIST: (ROOT / "tests/lab/stand_ins/inference_harness" / SYSTEM_LIST).read_text(),
        }

    @pytest.mark.parametrize("pci_id", ["249C", "2206"], ids=["unlisted", "without settings"])
    def test_v1_detects_the_system_that_got_the_settings(self, v1, tmp_path, pci_id):
        files = register("v1.0", gpus(pci_id, 8.6, 16), "ssd-mobilenet", "Offline", v1).files
        (tmp_path / "system_list.py").write_text(files[SYSTEM_LIST])
        system = runpy.run_path(str(tmp_path / "system_list.py"))["detect"](pci_id, 1)
        config = json.loads(files["configs/ssd-mobilenet/Offline/config.json"])
        assert config[system]["scales"] == {"A10x1": {"gpu_offline_expected_qps": 1}}

    def test_v1_is_put_back_for_a_listed_system(self, v1):
        assert register("v1.0", gpus("1EB8", 7.5, 15), "ssd-mobilenet", "Offline", v1).files == v1

    def test_v3_borrows_only_default_settings(self):
        entry = (
            "@ConfigRegistry.register(HarnessType.{}, AccuracyTarget.k_99, PowerSetting.{})\n"
            "class Any(Base):\n    system = KnownSystem.{}\n"
        )
        listed = [("Triton", "MaxP", "L4x1"), ("LWIS", "MaxQ", "L4x1"), ("LWIS", "MaxP", "A30x8")]
        code = {"configs/resnet50/Server/__init__.py": "".join(entry.format(*e) for e in listed)}
        match, files, _ = register("v3.0", gpus("27B8", 8.9, 24, 2), "resnet50", "Server", code)
        assert match == systems.Match("A30x8", False, 0.25)
        assert "KnownSystem.A30x8" in files["configs/resnet50/Server/custom.py"]
        for name, text in files.items():
            compile(text, name, "exec")

    def test_v5_scales_the_rates_and_names_the_system(self):
        config = "EXPORTS = {'default': {'offline': 32, 'batch': 64}}\n"
        code = {"configs/B200-SXM-180GBx8/Offline/stable-diffusion-xl.py": config}
        found = gpus("2330", 9.0, 80, 2)
        _, files, variables = register("v5.1", found, "stable-diffusion-xl", "Offline", code)
        fields = SimpleNamespace(offline_expected_qps="offline", server_target_qps="server")
        [(path, text)], module = files.items(), {"loadgen_fields": fields}
        exec(text, module)
        assert module["EXPORTS"] == {"default": {"offline": 8, "batch": 64}}
        assert variables == {"SYSTEM_NAME": path.split("/")[1]}


class TestRates:
    def server(self, capacity, tried):
        def test(rate):
            tried.append(rate or 1000)
            conditions = {"Performance constraints": tried[-1] <= capacity, "Min queries": False}
            metrics = {"scheduled_samples_per_second": tried[-1]}
            return Run(validity="INVALID", conditions=conditions, metrics=metrics)

        return test

    @given(st.floats(min_value=150, max_value=6000))
    def test_the_search_ends_just_under_the_capacity(self, capacity):
        tried = []
        assert capacity / 1.02 <= rates.highest_served(self.server(capacity, tried)) <= capacity
        assert len(tried) <= rates.MOST_TRIALS

    def test_a_machine_that_never_keeps_up(self):
        with pytest.raises(errors.Benchmarks.RunError, match="Even at"):
            rates.highest_served(self.server(0, []))

    @pytest.mark.parametrize(("capacity", "tests"), [(100, 1), (95, 3), (1, 4)])
    def test_a_long_test_backs_off_until_it_is_valid(self, capacity, tests):
        tried = []

        def test(rate):
            tried.append(rate)
            conditions = {"Performance constraints": True, "Early stopping": rate <= capacity}
            return Run(validity="VALID" if rate <= capacity else "INVALID", conditions=conditions)

        rates.confirm(test, 100)
        assert tried == pytest.approx([100, 96, 92.16, 88.4736][:tests])
