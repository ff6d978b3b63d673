"""A provider, whose shelves are all this machine."""

from dataclasses import dataclass, replace

from accelbench import errors
from accelbench.config.options import build, option
from accelbench.providers.local import LocalProvider


@dataclass(frozen=True)
class Options:
    """Flags for the rack."""

    PREFIX = "rack_"
    shelf: int = option(1, "The shelf to run on.", minimum=1)


class RackProvider(LocalProvider):
    abilities = replace(LocalProvider.abilities, container_engine=None)

    def validate(self, run):
        if build(Options, run.flags).shelf > 4:
            raise errors.Config.InvalidValue("--rack_shelf: the rack has four shelves.")

    def describe(self, order, slot):
        shelf = build(Options, order.run.flags).shelf
        machines = super().describe(order, slot)
        return [replace(each, machine_type=f"shelf-{shelf}") for each in machines]
