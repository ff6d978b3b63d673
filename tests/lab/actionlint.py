"""actionlint, and shellcheck, which it uses. `make lab` fetches them, once."""

import shutil

from tests.lab import conda, require
from tests.lab.image import IMAGE

_FOLDER = IMAGE.with_name("actionlint-1")


def is_built():
    return (_FOLDER / "ready").exists()


def program(name):
    require(is_built(), "needs actionlint and shellcheck: run `make lab`")
    return _FOLDER / "bin" / name


def build():
    if is_built():
        return
    shutil.rmtree(_FOLDER, ignore_errors=True)
    conda.create(_FOLDER, "actionlint", "shellcheck")
    (_FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
