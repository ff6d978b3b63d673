"""The cube's tasks, as `mlcube run` calls them."""

import argparse
import contextlib
from pathlib import Path

import yaml

from ..data.kits19_split import CASES
from ..data.reporting import DataError, shown

_SCANS = "https://huggingface.co/datasets/neheller/KiTS-Challenge-Imaging/resolve/main/images"
_COMMIT = "456b293435b25303bbc7995f094f83a0afdff0eb"
_LABELS = f"https://raw.githubusercontent.com/neheller/kits19/{_COMMIT}/data"
_NAMES = [f"case_{number:05}" for number in range(CASES)]


def download_data(data_dir: str, scans: str = _SCANS, labels: str = _LABELS) -> None:
    import requests

    from ..data import download, published

    pinned = published.kits19() if labels == _LABELS else {}

    def entry(name: str, address: str) -> dict[str, object]:
        identity = {"Accept-Encoding": "identity"}
        reply = requests.head(address, headers=identity, allow_redirects=True, timeout=60)
        if not reply.ok:
            raise DataError(f"Cannot read {shown(address)}: HTTP {reply.status_code}.")
        size, has_ranges = int(reply.headers["Content-Length"]), "Accept-Ranges" in reply.headers
        file = download.File(name, size, address, str(size), pinned.get(name), None, has_ranges)
        return file._asdict()

    files = [entry(f"{n}/imaging.nii.gz", f"{scans}/{n}.nii.gz") for n in _NAMES]
    files += [entry(name := f"{n}/segmentation.nii.gz", f"{labels}/{name}") for n in _NAMES]
    download.stage(files, data_dir)


def preprocess_data(data_dir: str, output_dir: str) -> None:
    from ..data import kits19

    parts = ("imaging.nii.gz", "segmentation.nii.gz")
    cases = {name: [f"{data_dir}/{name}/{part}" for part in parts] for name in _NAMES}
    if not (found := {name: paths for name, paths in cases.items() if Path(paths[0]).exists()}):
        raise DataError(f"{data_dir} holds no case_NNNNN/imaging.nii.gz. Run download_data first.")
    print(kits19.preprocess(found, output_dir, prune=False))


def train(input_dir: str, output_dir: str, parameters_file: str) -> None:
    from ..training import session
    from ..training.request import Request

    try:
        parameters = {"scale": "full", **(yaml.safe_load(Path(parameters_file).read_bytes()) or {})}
        request = Request(recipe="mlperf_unet3d", data=input_dir, **parameters)
    except (yaml.YAMLError, TypeError) as error:
        raise DataError(f"{parameters_file}: {error}") from None
    path = Path(output_dir, f"result_{len(list(Path(output_dir).glob('result_*.txt')))}.txt")
    with path.open("x") as log, contextlib.redirect_stdout(log):
        is_met = session.train(request)
    if not is_met:
        raise DataError(f"The run missed its target. Its log is {path.name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    tasks = {task.__name__: task for task in (download_data, preprocess_data, train)}
    parser.add_argument("task", choices=tasks)
    for name in ("data_dir", "input_dir", "output_dir", "parameters_file", "scans", "labels"):
        parser.add_argument(f"--{name}")
    arguments = vars(parser.parse_args())
    try:
        tasks[arguments.pop("task")](**arguments)
    except (DataError, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
