"""Makes a machine known to the harness, in each of the ways that it has kept its settings."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from accelbench.benchmarks.inference.nvidia import systems
from accelbench.benchmarks.inference.nvidia.rounds import Round
from accelbench.benchmarks.inference.nvidia.systems import Gpus, Match

_JSON_SYSTEM = """
# The first match in alphabetical order wins.
KnownSystems.A0_registered = SystemClass({name!r}, [], [{pci_id!r}], Architecture.{arch}, [{count}])
"""
_JSON_ARCHITECTURES = {7.5: "Turing", 8.0: "Ampere", 8.6: "Ampere"}
_JSON_RATES = {"Offline": "gpu_offline_expected_qps", "Server": "server_target_qps"}

# A listed system is also a CPU and an amount of memory, so a listed GPU may need this too.
_CLASSES_SYSTEM = """\
from code.common.systems.systems import SystemConfiguration

custom_systems = {{{name!r}: SystemConfiguration.detect(no_auto_numa=True)}}
custom_systems[{name!r}].set_id({name!r})
"""
_CLASSES_CONFIG = """\
from code.common.constants import G_DEFAULT_HARNESS_TYPES, AccuracyTarget, PowerSetting
from code.common.systems.system_list import MATCHED_SYSTEM
from . import Benchmark, BenchmarkConfiguration, ConfigRegistry, KnownSystem, Scenario


class Registered(BenchmarkConfiguration):
    pass


test = Benchmark.get_match({model!r}), Scenario.{scenario}
harness = G_DEFAULT_HARNESS_TYPES[test[0]]
if ConfigRegistry.get(*test, MATCHED_SYSTEM, harness) is None:
    for name, value in ConfigRegistry.get(*test, KnownSystem.{nearest}, harness).as_dict().items():
        if name in ("offline_expected_qps", "server_target_qps"):
            value *= {factor!r}
        if name not in ("numa_config", "start_from_device", "end_on_device", "power_limit"):
            setattr(Registered, name, value)
    Registered.system = MATCHED_SYSTEM
    ConfigRegistry.register(harness, AccuracyTarget.k_99, PowerSetting.MaxP)(Registered)
"""
_CLASSES_DEFAULT = re.compile(
    r"register\(HarnessType\.(?:LWIS|Custom), AccuracyTarget\.k_99, PowerSetting\.MaxP\)\s+"
    r"class .*\s+system = KnownSystem\.(\w+)"
)

_MODULES_RATES = """
for _settings in EXPORTS.values():
    for _rate in (loadgen_fields.offline_expected_qps, loadgen_fields.server_target_qps):
        if _rate in _settings:
            _settings[_rate] *= {factor!r}
"""


class Published(Protocol):
    """The harness as its image has it, whatever has been written over the copy."""

    def read(self, path: str) -> str: ...
    def paths(self, folder: str) -> list[str]: ...


@dataclass(frozen=True)
class Request:
    code: Published
    round: Round
    gpus: Gpus
    model: str
    scenario: str


class Registration(NamedTuple):
    match: Match
    files: Mapping[str, str]
    """To write into the harness. They also undo what was written for other GPUs."""
    variables: Mapping[str, str]


def register(request: Request) -> Registration:
    return FORMATS[request.round.config_format](request)


def _in_json(request: Request) -> Registration:
    gpus, path = request.gpus, f"configs/{request.model}/{request.scenario}/config.json"
    system_list = "code/common/system_list.py"
    files = {name: request.code.read(name) for name in (path, system_list)}
    config = json.loads(files[path])
    match = systems.nearest(gpus, config, request.round.gpus)
    if match.is_exact:
        return Registration(match, files, {})

    rate = _JSON_RATES.get(request.scenario)
    scales = {match.system: {rate: match.rate_factor} if rate else {}}
    # The rules allow inputs that start on the device only for certain machines.
    config[gpus.system_id] = {"scales": scales, "start_from_device": False}
    files[path] = json.dumps(config, indent=4)
    files[system_list] += _JSON_SYSTEM.format(
        name=gpus.system_id.rpartition("x")[0],
        pci_id=gpus.pci_id,
        arch=_JSON_ARCHITECTURES.get(gpus.capability, "Unknown"),
        count=len(gpus.uuids),
    )
    return Registration(match, files, {})


def _in_classes(request: Request) -> Registration:
    folder = f"configs/{request.model}/{request.scenario}"
    listed = _CLASSES_DEFAULT.findall(request.code.read(f"{folder}/__init__.py"))
    match = systems.nearest(request.gpus, listed, request.round.gpus)
    config = _CLASSES_CONFIG.format(
        model=request.model,
        scenario=request.scenario,
        nearest=match.system,
        factor=match.rate_factor,
    )
    system = _CLASSES_SYSTEM.format(name=request.gpus.system_id)
    files = {"code/common/systems/custom_list.py": system, f"{folder}/custom.py": config}
    return Registration(match, files, {})


def _in_modules(request: Request) -> Registration:
    ending = f"/{request.scenario}/{request.model}.py"
    listed = [path.split("/")[1] for path in request.code.paths("configs") if path.endswith(ending)]
    match = systems.nearest(request.gpus, listed, request.round.gpus)
    if match.is_exact:
        return Registration(match, {}, {"SYSTEM_NAME": match.system})
    name = request.gpus.system_id
    config = request.code.read(f"configs/{match.system}{ending}")
    config += _MODULES_RATES.format(factor=match.rate_factor)
    return Registration(match, {f"configs/{name}{ending}": config}, {"SYSTEM_NAME": name})


FORMATS: Mapping[str, Callable[[Request], Registration]] = {
    "json": _in_json,
    "classes": _in_classes,
    "modules": _in_modules,
}
