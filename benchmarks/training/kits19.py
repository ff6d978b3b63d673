"""KiTS19, the CT scans that 3D-UNet is trained on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import accelbench
from accelbench.datasets.catalogue import GB, DataSet, Download
from accelbench.datasets.layouts import Layout, matching, require
from accelbench.storage.base import File

_CASES = 210


@cache
def checksums() -> dict[str, Download]:
    """Of the label volumes and the official arrays, by name. Nobody publishes the scans'."""
    table = Path(accelbench.__file__).parent / "workloads/data/kits19-checksums.txt"
    rows = (line.split() for line in table.read_text().splitlines() if not line.startswith("#"))
    return {
        name: Download(name, None, checksum, None if size == "-" else int(size))
        for name, size, checksum in rows
    }


def _downloads() -> Iterator[Download]:
    scans = "https://huggingface.co/datasets/neheller/KiTS-Challenge-Imaging/resolve/main/images"
    commit = "456b293435b25303bbc7995f094f83a0afdff0eb"
    labels = f"https://raw.githubusercontent.com/neheller/kits19/{commit}/data"
    for case in (f"case_{number:05}" for number in range(_CASES)):
        yield Download(f"{case}/imaging.nii.gz", f"{scans}/{case}.nii.gz")
        name = f"{case}/segmentation.nii.gz"
        yield checksums()[name]._replace(url=f"{labels}/{name}")


class _Kits19(DataSet):
    read_by_name = r"case_.*_x\.npy"
    has_later_editions = True

    @property
    def prepared_names(self) -> list[str]:
        return [f"case_{number:05}_{part}.npy" for number in range(_CASES) for part in "xy"]

    def official_checksums(self, manifest: Mapping[str, Any]) -> dict[str, str | None]:
        """Our resampling rounds differently from the reference's, so only our labels can match."""
        are_ours = "labels_are_official" in manifest
        names = (name for name in checksums() if not (are_ours and name.endswith("_x.npy")))
        return {name: checksums()[name].checksum for name in names}

    def recognise(self, files: Sequence[File]) -> Layout | None:
        def cases_of(found: Iterable[str]) -> list[str]:  # Those beyond have no labels.
            return sorted({name[:10] for name in found if int(name[5:10]) < _CASES})

        def lacking(cases: Sequence[str]) -> list[str]:
            return sorted({f"case_{number:05}" for number in range(_CASES)} - set(cases))

        arrays = matching(files, r"(?<![^/])case_\d{5}_[xy]\.npy$")
        if cases := cases_of(arrays):
            names = [f"{case}_{part}.npy" for case in cases for part in "xy"]
            require(names, arrays)
            return Layout(
                "arrays", [arrays[n] for n in names], lacking(cases), bool(lacking(cases))
            )

        scans = matching(files, r"(?<![^/])case_\d{5}/(imaging|segmentation)\.nii(\.gz)?$")
        # A clone of the repository has every label, and only the scans that were downloaded.
        cases = cases_of(name for name in scans if "imaging" in name) or cases_of(scans)[:1]
        if not cases:
            return None
        pairs = {
            case: [
                plain if (plain := f"{case}/{part}.nii") in scans else f"{plain}.gz"
                for part in ("imaging", "segmentation")
            ]
            for case in cases
        }
        names = [name for pair in pairs.values() for name in pair]
        require(names, scans)
        return Layout(
            "NIfTI scans",
            [scans[name] for name in names],
            lacking(cases),
            bool(lacking(cases)),
            "kits19.preprocess",
            lambda place: {"cases": {case: list(map(place, pair)) for case, pair in pairs.items()}},
        )


KITS19 = _Kits19(
    name="kits19",
    title="KiTS19: 210 CT scans with kidneys and tumours labelled, split 168 + 42",
    layout="case_NNNNN_x.npy (float32) and case_NNNNN_y.npy (uint8), of shape (1, D, H, W)",
    accepts="those arrays, or case_NNNNN/imaging.nii.gz and segmentation.nii.gz",
    folder="kits19/preprocessed",
    raw_bytes=29 * GB,
    prepared_bytes=31 * GB,
    source="https://github.com/neheller/kits19",
    licence="CC BY-NC-SA 4.0 (Heller et al.)",
    downloads=tuple(_downloads()),
)
