"""`python -m workloads.training.checkpoint_probe FOLDER [HOST]`: will a run's checkpoints work?

With HOST, each host leaves a mark in the folder, which is new. The first does so last. It then
prints the hosts whose marks it sees, and removes the folder. Without, it prints the step of the
checkpoint that is there.
"""

import json
import sys

from etils import epath  # type: ignore[import-untyped]

from .checkpoint_store import Store, explained, remove


def probe(folder: str, host: int) -> list[int]:
    path = epath.Path(folder)
    with explained("write to", str(path.parent)):
        if "://" not in folder:
            path.mkdir(parents=True, exist_ok=True)
        (path / str(host)).write_text("")
        if host:
            return []
        seen = sorted(int(each.name) for each in path.iterdir())
    with explained("delete from", str(path.parent)):
        remove(folder)
    return seen


if __name__ == "__main__":
    place, *rank = sys.argv[1:]
    print(json.dumps(probe(place, int(rank[0])) if rank else Store(place, writes=False).step))
