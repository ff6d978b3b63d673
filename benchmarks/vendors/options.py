"""The flags that choose a submission and adjust it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from accelbench import errors
from accelbench.benchmarks.vendors import description
from accelbench.config import secrets
from accelbench.config.options import option

OURS = "ours"


def _check_settings(settings: Sequence[str]) -> None:
    for setting in settings:
        description.check_name(setting.partition("=")[0])


def check_location(location: str) -> None:
    is_address = "://" in location and not location.startswith(("gs://", "s3://"))
    if is_address or not location or location.startswith("snapshot:"):
        raise ValueError("expected gs://, s3://, a folder here, or vm:PATH.")
    if location.startswith("vm:") and not location.startswith("vm:/"):
        raise ValueError(f"the path in '{location}' must start with /.")


@dataclass(frozen=True)
class Options:
    implementation: str = option(
        OURS, "Whose code trains: ours, nvidia, or the path of a YAML file of submissions."
    )
    training_version: str | None = option(
        None,
        "The submission's round. Default: v2.0, or the only one that has the model.",
        check=description.check_round,
    )
    config: str | None = option(
        None,
        "Another config file from the submission's folder, such as config_DGXA100_4gpu.sh.",
        check=description.check_inside,
    )
    env: tuple[str, ...] | None = option(
        None,
        "NAME=VALUE, laid over the submission's settings. For a secret give only the NAME of a "
        "variable of this process.",
        commas=False,
        repeatable=True,
        check=_check_settings,
    )
    data_dir: str | None = option(
        None,
        "A submission's data, in the form that it reads: gs://, s3://, a folder here, or vm:PATH.",
        check=check_location,
    )

    def settings(self) -> dict[str, str]:
        found = {}
        for name, has_value, value in (setting.partition("=") for setting in self.env or ()):
            if not has_value and name not in os.environ:
                raise errors.Config.MissingOption(
                    f"--mlperf_env: {name} is not set here. Export it, or give {name}=VALUE."
                )
            found[name] = value if has_value else os.environ[name]
            if not has_value:
                secrets.learn_whole(found[name])
        return found
