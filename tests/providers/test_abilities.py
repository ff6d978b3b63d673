"""Code outside providers/ asks what a machine allows, and never where it comes from."""

import ast
import json
from dataclasses import asdict

import pytest

from accelbench import providers, registry
from accelbench.providers.base import Machine
from accelbench.remote.vm import SlurmAllocation
from tests.driver import ROOT

FOLDERS = ["benchmarks", "packages"]
FOLDERS += [f"accelbench/{name}" for name in ("runner", "config", "remote", "runtimes", "launch")]
DEFAULTS = {
    "accelbench/config/settings.py": ["Static", "GCP"],
    "accelbench/config/specs.py": ["GCP"],
    "accelbench/config/static_hosts.py": ["Static"],
}
"""The default of --cloud, and the provider that `static_vms` stands for."""


def providers_named(source):
    """As a string of their own, or by an import of their code."""
    names = registry.names(registry.PROVIDERS)
    modules = {f"accelbench.providers.{name.lower()}": name for name in names}
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in names:
            found.append(node.value)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = (
                f"{getattr(node, 'module', '')}.{each.name}".lstrip(".") for each in node.names
            )
            found += filter(None, (modules.get(".".join(p.split(".")[:3])) for p in paths))
    return found


def test_no_benchmark_package_or_engine_file_names_a_provider():
    source = 'from accelbench.providers import gcp\nimport accelbench.providers.aws.x\nc == "Slurm"'
    assert providers_named(source) == ["GCP", "AWS", "Slurm"]
    paths = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
    named = {str(path.relative_to(ROOT)): providers_named(path.read_text()) for path in paths}
    assert {path: sorted(names) for path, names in named.items() if names} == {
        path: sorted(names) for path, names in DEFAULTS.items()
    }


@pytest.mark.parametrize(
    ("cloud", "true"),
    [
        ("Local", "is_controller is_shared has_sshd keeps_leftovers"),
        ("Static", "may_use_root has_sshd keeps_leftovers"),
        ("Slurm", "is_shared assigns_gpus shares_folders has_sshd is_allocated"),
        ("Kubernetes", "assigns_gpus selects_nodes shares_folders is_allocated"),
        ("GCP", "may_use_root has_sshd is_allocated is_rented"),
        ("AWS", "may_use_root has_sshd has_nccl_tests is_allocated is_rented"),
    ],
)
def test_what_each_provider_allows(cloud, true):
    abilities = asdict(providers.abilities_of(cloud))
    assert [name for name, value in abilities.items() if value is True] == true.split()


@pytest.mark.parametrize("key", ["seat", "allocation"])
@pytest.mark.parametrize("held", [None, SlurmAllocation("7", "node1")])
def test_a_run_folders_machine_opens_under_either_key(key, held):
    machine = Machine("pkb-r-0", "node1", "node1", "me", allocation=held)
    kept = json.loads(json.dumps(asdict(machine)).replace('"allocation"', f'"{key}"'))
    assert Machine.from_json(kept) == machine
