"""The installers and the data search behind a `Vm`'s methods."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelbench import errors, registry
from accelbench.config import text_files
from accelbench.config.specs import RunSpec
from accelbench.config.spelling import suggest
from accelbench.packages import os_packages, peer_ssh
from accelbench.remote.vm import Vm
from accelbench.runner.catalog import Benchmark

if TYPE_CHECKING:
    from accelbench.datasets.preprovisioned import Preprovisioned


class RunServices:
    def __init__(
        self, data_search_paths: Sequence[str] = (), owner: tuple[RunSpec, Benchmark] | None = None
    ) -> None:
        self._data_search_paths = data_search_paths
        self._owner = owner
        self.vms: list[Vm] = []

    @property
    def is_for_users_module(self) -> bool:
        return self._owner is not None and not self._owner[1].is_shipped

    @property
    def can_resume(self) -> bool:
        return self._owner is not None and hasattr(self._owner[1].module, "Resume")

    def install(self, vm: Vm, package: str) -> None:
        if not _call(vm, package, "Install"):
            raise errors.Config.InvalidValue(f"The package '{package}' has no installer.")

    def uninstall(self, vm: Vm, package: str) -> None:
        _call(vm, package, "Uninstall")

    def install_os_packages(self, vm: Vm, packages: Sequence[str]) -> None:
        os_packages.install(vm, packages)

    def update_os_packages(self, vm: Vm) -> None:
        os_packages.update(vm)

    def authenticate(self, vm: Vm) -> None:
        peer_ssh.grant(vm, self.vms)

    def find_data_file(self, name: str) -> Path:
        if path := text_files.find(name, self._data_search_paths):
            return path
        raise errors.Config.InvalidValue(
            f"Cannot find the data file {name} in {', '.join(self._data_search_paths)}. "
            "Add its folder to --data_search_paths."
        )

    def install_data(self, vm: Vm, module: str, names: Sequence[str], path: str) -> None:
        assert self._owner is not None
        preprovisioned(*self._owner, self._data_search_paths).install(vm, module, names, path)


def preprovisioned(
    run: RunSpec, benchmark: Benchmark, search_paths: Sequence[str]
) -> "Preprovisioned":
    from accelbench.datasets.preprovisioned import Preprovisioned

    names = ("BENCHMARK_DATA", "BENCHMARK_DATA_URL")
    checksums, urls = (getattr(benchmark.module, name, {}) for name in names)
    bucket = run.data.preprovisioned_for({each.abilities.bucket_scheme for each in run.machines})
    return Preprovisioned(bucket, search_paths, checksums, urls)


def _call(vm: Vm, package: str, action: str) -> bool:
    """Returns whether the package has a function for that action."""
    if not (entry := registry.find(registry.PACKAGES, package)):
        known = registry.names(registry.PACKAGES)
        raise errors.Config.InvalidValue(
            f"There is no package '{package}'.{suggest(package, known)} "
            "For one of the operating system's, call vm.InstallPackages."
        )
    module = entry.load()
    function = getattr(module, action, None)
    if hasattr(module, f"Apt{action}") or hasattr(module, f"Yum{action}"):
        family = "Apt" if os_packages.manager(vm) == "apt-get" else "Yum"
        function = getattr(module, f"{family}{action}", function)
    if function:
        function(vm)
    return function is not None
