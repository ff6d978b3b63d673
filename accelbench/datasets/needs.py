"""The packages that staging takes on a machine, for a Python that we did not fill."""

from accelbench.config.specs import RunSpec
from accelbench.datasets import inventory, staging
from accelbench.remote.vm import Vm

_TO_CONVERT = {
    "archives.unpack": {"crc32c"},
    "imagenet.convert": {"crc32c", "pillow", "scipy"},
    "kits19.preprocess": {"crc32c", "isal", "nibabel", "numpy"},
    "mnist.to_netcdf": {"crc32c", "numpy"},
    "sentences.pair": {"crc32c"},
}


def to_stage(run: RunSpec, name: str, vm: Vm | None) -> set[str]:
    """Without a machine it is for this one, and as far as can be told with no network."""
    if run.software.container_image:  # Staging runs outside it.
        return set()
    location, is_there = run.datasets[name], staging.path_on_machine(run, name)
    names = set() if is_there else to_fetch(location, is_local=not vm or vm.abilities.is_controller)
    if vm:
        layout = staging.look(vm, run, name).layout
        action = layout.action
        if not vm.abilities.is_controller and any(
            str(f.checksum).startswith("crc32c:") for f in layout.files
        ):
            names.add("crc32c")
    else:
        action = None if is_there or names else inventory.at(name, location).layout.action
    return names | _TO_CONVERT[action] if action else names


def to_fetch(location: str | None, *, is_local: bool) -> set[str]:
    """From the controller's disk or a network. A data set with no location is on the web."""
    if not location or "://" in location:
        return {"crc32c", "cloud_storage"}
    return set() if is_local else {"crc32c"}
