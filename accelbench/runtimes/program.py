"""What to run, whatever it will run in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import normpath
from typing import NamedTuple


class Mount(NamedTuple):
    """A folder of the machine that has another path in a container."""

    source: str
    target: str


@dataclass(frozen=True)
class Program:
    """A container sees the run's own folder, and those that the program `reads` and `writes`."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These reach neither the log nor the process list."""
    reads: Sequence[str | Mount] = ()
    writes: Sequence[str | Mount] = ()
    cwd: str | None = None
    """Default: where the machine's commands start, or the image's working folder."""
    name: str | None = None
    """Lets `Runtime.clean_up` remove its container and leave the run's others."""

    def mounts(self) -> dict[Mount, bool]:
        """Each folder once, outermost first, and whether it is written."""
        found = dict.fromkeys(map(_mount, self.reads), False)
        found |= dict.fromkeys(map(_mount, self.writes), True)
        return {mount: found[mount] for mount in sorted(found, key=lambda each: each.target)}


def _mount(folder: str | Mount) -> Mount:
    source, target = (folder, folder) if isinstance(folder, str) else folder
    return Mount(normpath(source), normpath(target))
