"""Staging beside the client's own `transfer_manager`, and KiTS19 beside the reference's method."""

import dataclasses
import json
import os
import shutil
import sys

from google.cloud.storage import transfer_manager

from accelbench.config.settings import Software
from accelbench.datasets import transfer
from accelbench.storage.gcs import GcsBucket
from tests.datasets import made
from tests.lab import peers
from tests.lab.image import WHEELS
from tests.lab.storage import Emulator
from tests.machines import open_vm
from tests.perf.measure import Program, Row, medians, ratio

_REFERENCE_METHOD = """
import pathlib, sys, nibabel, numpy as np, torch
for case in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    for name, dtype, how in (
        ("imaging", np.float32, {"mode": "trilinear", "align_corners": True}),
        ("segmentation", np.uint8, {"mode": "nearest"}),
    ):
        scan = nibabel.load(case / f"{name}.nii.gz")
        size = scan.header["pixdim"][1:4].astype(float) / (1.6, 1.2, 1.2) * scan.shape
        volume = torch.from_numpy(scan.get_fdata().astype(dtype)[None, None])
        out = torch.nn.functional.interpolate(volume, [int(n) for n in size], **how)[0].numpy()
        out = (out.clip(-79, 304) - 101) / 76.9 if name == "imaging" else out
        np.save(f"{sys.argv[2]}/{case.name}_{name}", out)
"""


class _Job(Program):
    """The worker alone, whose peak is that of its largest process."""

    def __init__(self, folder, action, **arguments):
        self._path = folder / "job.json"
        self._job = json.dumps({"action": action, "arguments": arguments})
        self._dest = arguments["dest"]
        super().__init__(sys.executable, "-m", "accelbench.workloads.data", self._path)

    def __call__(self, *launcher):
        shutil.rmtree(self._dest, ignore_errors=True)
        self._path.write_text(self._job)
        said = super().__call__(*launcher)
        assert '"result"' in said, said
        return said


def staging(lab, folder):
    software, dest = Software(workload_wheels=str(WHEELS)), folder / "staged"
    with Emulator() as emulator, open_vm(folder, software=software) as vm:
        os.environ["STORAGE_EMULATOR_HOST"] = emulator.endpoint
        emulator.put("large/object", os.urandom(1 << 20) * 512)
        for number in range(1000):
            emulator.put(f"small/{number}", os.urandom(1 << 20))

        def again(prefix):
            source = GcsBucket(f"gs://data/{prefix}")
            transfer.fetch(vm, source, source.files(), str(dest))

        def afresh(work):
            return lambda: (shutil.rmtree(dest, ignore_errors=True), dest.mkdir(), work())

        def one_large():
            blob = emulator.bucket.get_blob("large/object")
            transfer_manager.download_chunks_concurrently(blob, str(dest / "object"))

        def many_small():
            names = [blob.name for blob in emulator.bucket.list_blobs(prefix="small/")]
            transfer_manager.download_many_to_path(
                emulator.bucket, names, str(dest), raise_exception=True
            )

        for name, prefix, theirs in (
            ("Staging one object of 512 MiB", "large", one_large),
            ("Staging 1,000 objects of 1 MiB", "small", many_small),
        ):
            ours = lambda prefix=prefix: again(prefix)  # noqa: E731
            baseline, first, second = medians(3, afresh(theirs), afresh(ours), ours)
            yield ratio(name, first, baseline, at_most=1)
            yield ratio("  again, beside the first time", second, first, at_most=0.05)

        bucket = GcsBucket("gs://data/large")
        [large] = bucket.files()
        copies = [dataclasses.replace(large, name=str(number)) for number in range(10)]
        (grant := folder / "grant").write_text(json.dumps(bucket.grant(copies)))
        common = {"dest": str(dest), "access": {"grant_file": str(grant)}}
        one, ten = (
            _Job(folder, "download.stage", files=list(map(vars, copies[:n])), **common).peak_mib()
            for n in (1, 10)
        )
        yield _memory_ratio("  memory of a worker at 10 x the size", ten, one, at_most=1.1)
        shutil.rmtree(dest)
        del os.environ["STORAGE_EMULATOR_HOST"]


def _memory_ratio(name, ours, baseline, at_most):
    sizes, times = (f"{ours:.0f} MiB", f"{baseline:.0f} MiB"), ours / baseline
    return Row(name, *sizes, f"{times:.2f} x", f"{at_most:g} x", times <= at_most)


def kits19(lab, folder):
    if not peers.PYTHON.exists():
        print("Not measuring KiTS19: it needs `make peers`.", file=sys.stderr)
        return
    cases, source = {}, folder / "kits19"
    for number, planes in enumerate((32, 45, 60, 75)):  # The sizes of small real cases.
        case = made.kits19_case(source, number, made.blobs((planes, 512, 512)), (5.0, 0.78, 0.78))
        cases[case.name] = [str(case / f"{part}.nii.gz") for part in ("imaging", "segmentation")]
    ours = _Job(folder, "kits19.preprocess", cases=cases, dest=str(folder / "npy"), prune=False)
    theirs = Program(peers.PYTHON, "-c", _REFERENCE_METHOD, source, folder)
    yield ratio("KiTS19, four cases", *medians(3, ours, theirs), at_most=0.5)
    yield _memory_ratio("  memory of a worker", ours.peak_mib(), theirs.peak_mib(), at_most=1)


MEASUREMENTS = (staging, kits19)
