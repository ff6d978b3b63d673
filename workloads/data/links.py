"""Files that lie in several folders of this machine, as one flat folder of links."""

from collections.abc import Mapping

from .store import Store, version_of


def gather(files: Mapping[str, str], dest: str) -> None:
    with Store.opened(dest, is_ours=True) as store:
        store.prune(keep=files)
        for name, path in files.items():
            version = f"link {version_of(path)}"
            store.partial(name, version).symlink_to(path)
            store.commit(name, version, checksum="")
