"""Everything before the test: what can fail quickly comes first, and what is done is skipped."""

import logging
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.comparability import not_comparable, set_scale
from accelbench.benchmarks.inference.nvidia import fit, options, registration
from accelbench.benchmarks.inference.nvidia.plan import Plan
from accelbench.benchmarks.inference.nvidia.systems import Gpus, Match
from accelbench.benchmarks.inference.nvidia.workspace import Setup, Workspace
from accelbench.benchmarks.vendors import data
from accelbench.datasets import staging
from accelbench.files import digest
from accelbench.packages import nvidia_driver
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

_DOWNLOADS = ("download_model", "download_data")


def prepare(spec: BenchmarkSpec[Any]) -> None:
    plan, vm = Plan(spec.config), spec.vms[0]
    gpus = fit.find_gpus(plan, vm)
    spec.accelerators_used = gpus.uuids
    root = f"{staging.root_on(vm, plan.config)}/nvidia-inference"
    # CUDA_VISIBLE_DEVICES may also have left some out, and does not reach the container.
    chosen = gpus.uuids if len(gpus.uuids) < nvidia_driver.QueryNumberOfGpus(vm) else ()
    setup = Setup(_scratch_path(plan, root), chosen)
    _check_data(plan, vm, setup.scratch)
    spec.harness_setup = vars(setup)  # Live, so it also gets what follows.

    workspace = Workspace(vm, plan, spec.uuid, setup)
    workspace.install(root)
    request = registration.Request(workspace, plan.round, gpus, plan.name, plan.scenario)
    match, files, setup.variables = registration.register(request)
    workspace.write(files, spec.output_folder / "registration")
    _label(spec, plan, gpus, match)
    if plan.options.data_dir:
        setup.data = data.stage(plan.submission, plan.config, vm)
    _make(plan, workspace, gpus)


def _scratch_path(plan: Plan, root: str) -> str:
    # Rounds keep different files under the same names.
    path: str = plan.options.scratch_path or f"{root}/{plan.round.name}-scratch"
    try:
        options.check_path(path)
    except ValueError as error:
        raise errors.Config.InvalidValue(f"--data_root: {error}") from None
    return path.rstrip("/")


def _check_data(plan: Plan, vm: Vm, scratch: str) -> None:
    """What the harness cannot download is in --mlperf_data_dir, or else in the scratch path."""
    by_hand = plan.model.by_hand
    vm.RemoteCommand(["mkdir", "-p", scratch, *(f"{scratch}/{folder}" for folder in by_hand)])
    if plan.options.data_dir:
        data.check_on(plan.submission, plan.config, vm)
        return
    for folder in by_hand:
        find = ["find", "-H", f"{scratch}/{folder}", "-mindepth", "1", "-print", "-quit"]
        if not vm.RemoteCommand(find)[0]:
            raise errors.Config.MissingOption(
                f"{plan} cannot download {folder}. Put it at {scratch}/{folder} on {vm.name}, "
                "or give --mlperf_data_dir."
            )


def _label(spec: BenchmarkSpec[Any], plan: Plan, gpus: Gpus, match: Match) -> None:
    spec.run_labels |= {
        "model": plan.name,
        "version": plan.round.name,
        "scenario": plan.scenario,
        "harness_system": "listed" if match.is_exact else "registered",
        "settings_from": match.system,
        "total_gpus": len(gpus.uuids),
        "compute_capability": gpus.capability,
    }
    if not match.is_exact:
        reason = f"{len(gpus.uuids)} x {gpus.name} runs with the settings of {match.system}"
        _log.warning("The harness does not list this system: %s.", reason)
        not_comparable(spec, reason)
    if plan.scale != "full":
        not_comparable(spec, "a test of one minute")
    if plan.changed_settings:
        not_comparable(spec, f"changed settings: {' '.join(plan.changed_settings)}")
    set_scale(spec, plan.scale)


def _make(plan: Plan, workspace: Workspace, gpus: Gpus) -> None:
    """Each mark lies with what its step makes, so that deleting that repeats the step."""
    vm, scratch, built = workspace.vm, workspace.setup.scratch, f"{workspace.setup.folder}/build"
    inputs, model = [plan.round.name, plan.options.data_dir or ""], f"BENCHMARKS={plan.name}"
    marks = {
        step: f"{scratch}/{folder}/.accelbench-{plan.round.name}-{plan.name}"
        for step, folder in zip(
            (*_DOWNLOADS, "preprocess"), ("models", "data", "preprocessed_data"), strict=True
        )
    }
    for step in _DOWNLOADS:
        workspace.once(step, [step, model], marks[step], inputs)
    # Engines of one system, model and scenario may overwrite each other, so they share a mark.
    engines = f"{built}/engines/.accelbench-{digest(gpus.system_id, plan.name, plan.scenario)}"
    try:
        workspace.once("preprocess", ["preprocess_data", model], marks["preprocess"], inputs)
        key = [*inputs, gpus.name, gpus.driver, scratch, plan.run_args()]
        workspace.once("build_engine", ["generate_engines", plan.run_args()], engines, key)
    except errors.VirtualMachine.RemoteCommandError:
        # Some download scripts succeed with half of their files. They skip those they have.
        vm.RemoteCommand(["rm", "-f", *(marks[step] for step in _DOWNLOADS)])
        raise
