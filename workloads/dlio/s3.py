"""DLIO's S3 back end. As a program, this removes the folder at an s3:// address."""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys
from typing import Any

from .ending import skip_exit_handlers_that_crash


def file_system() -> Any:
    """TensorFlow knows s3:// only once tensorflow_io is imported, which DLIO leaves undone."""
    import tensorflow
    import tensorflow_io  # noqa: F401

    return tensorflow.io.gfile


if __name__ == "__main__":
    if (files := file_system()).exists(sys.argv[1]):
        files.rmtree(sys.argv[1])
    skip_exit_handlers_that_crash()
