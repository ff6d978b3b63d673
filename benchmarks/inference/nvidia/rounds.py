"""What differs between the rounds of the harness."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

FOLDER = "closed/NVIDIA"
PKBS_ROUND = "v3.0"

_PKBS_NAMES = {"resnet": "resnet50"}


class ListedGpu(NamedTuple):
    capability: float
    memory_gib: int
    pci_ids: tuple[str, ...]


class Model(NamedTuple):
    scenarios: tuple[str, ...]
    """The first is the default."""
    least_capability: float
    by_hand: tuple[str, ...] = ()
    """Folders of the scratch path that the harness may not download, for their licences."""


@dataclass(frozen=True, kw_only=True)
class Round:
    name: str
    toolkit: str
    capabilities: tuple[float, ...]
    """Those that its TensorRT and its own kernels can drive."""
    least_driver: int
    short_run: str = "--fast"
    """The argument that cuts a test to a minute."""
    has_one_batch_size: bool = True
    has_whole_rates: bool = True
    config_format: str
    """A key of `registration.FORMATS`."""
    gpus: Mapping[str, ListedGpu]
    """Those with settings, as the harness names them."""
    models: Mapping[str, Model]

    @property
    def repository(self) -> str:
        return f"https://github.com/mlcommons/inference_results_{self.name}.git"

    @property
    def instructions(self) -> str:
        return f"Build it as {FOLDER}/README.md of {self.repository} says."

    def drives(self, model: str) -> list[float]:
        """The compute capabilities on which it runs the model."""
        least = self.models[model].least_capability
        return [each for each in self.capabilities if each >= least]


_ALL = ("Server", "Offline", "SingleStream", "MultiStream")
_NO_MULTI_STREAM, _DATA_CENTRE, _UNSERVED = _ALL[:3], _ALL[:2], ("SingleStream", "Offline")
_T4 = ListedGpu(7.5, 16, ("1EB8", "1EB9"))
_A30 = ListedGpu(8.0, 24, ("20B7",))
_A100_40GB, _A100_80GB = ListedGpu(8.0, 40, ("20B0",)), ListedGpu(8.0, 80, ("20B2",))

_V1_0 = Round(
    name="v1.0",
    toolkit="CUDA 11.1 and TensorRT 7.2",
    capabilities=(7.0, 7.5, 8.0, 8.6),
    least_driver=510,  # The harness asks for 455, whose nvidia-smi tells no compute capability.
    config_format="json",
    gpus={
        "T4": _T4,
        "A10": ListedGpu(8.6, 24, ("2236",)),
        "A30": _A30,
        "A100-PCIe": ListedGpu(8.0, 40, ("20F1", "20BF")),
        "A100-SXM4-40GB": _A100_40GB,
        "A100-SXM-80GB": _A100_80GB,
    },
    models={
        "ssd-mobilenet": Model((*_UNSERVED, "MultiStream"), 7.0),
        "ssd-resnet34": Model(_ALL, 7.0),
        "resnet50": Model(_ALL, 7.5, ("data/imagenet",)),
        "bert": Model(_NO_MULTI_STREAM, 7.5),
        "rnnt": Model(_NO_MULTI_STREAM, 7.5),
        "dlrm": Model(_DATA_CENTRE, 7.5, ("data/criteo",)),
        "3d-unet": Model(_UNSERVED, 7.5, ("data/BraTS",)),
    },
)
_V3_0 = Round(
    name="v3.0",
    toolkit="CUDA 12.0 and TensorRT 8.6",
    capabilities=(7.5, 8.0, 8.6, 8.9, 9.0),
    least_driver=515,
    config_format="classes",
    gpus={
        "T4": _T4,
        "A2": ListedGpu(8.6, 16, ("25B6",)),
        "A30": _A30,
        "A100_PCIe_80GB": ListedGpu(8.0, 80, ("20B5",)),
        "A100_SXM4_40GB": _A100_40GB,
        "A100_SXM_80GB": _A100_80GB,
        "L4": ListedGpu(8.9, 24, ("27B8",)),
        "L40": ListedGpu(8.9, 48, ("26B5",)),
        "H100_PCIe_80GB": ListedGpu(9.0, 80, ("2331",)),
        "H100_SXM_80GB": ListedGpu(9.0, 80, ("2330", "233F")),
    },
    models={
        "resnet50": Model(_ALL, 7.5, ("data/imagenet",)),
        "retinanet": Model(_ALL, 7.5),
        "bert": Model(_NO_MULTI_STREAM, 7.5),
        "rnnt": Model(_NO_MULTI_STREAM, 7.5),
        "dlrm": Model(_DATA_CENTRE, 7.5, ("data/criteo",)),
        "3d-unet": Model(_UNSERVED, 7.5),
    },
)
_V5_1 = Round(
    name="v5.1",
    toolkit="CUDA 12.9 and TensorRT 10.11",
    capabilities=(8.9, 9.0, 10.0),
    least_driver=550,
    short_run="--test_run",
    has_one_batch_size=False,
    has_whole_rates=False,
    config_format="modules",
    gpus={"B200-SXM-180GB": ListedGpu(10.0, 180, ("2901",))},
    models={
        "stable-diffusion-xl": Model(_DATA_CENTRE, 8.9),  # FP8
        "llama2-70b": Model(_DATA_CENTRE, 10.0, ("data/llama2-70b", "models/Llama2")),  # FP4
    },
)
ROUNDS = {each.name: each for each in (_V1_0, _V3_0, _V5_1)}


def canonical(model: str) -> str:
    return _PKBS_NAMES.get(model.lower(), model.lower())


def choose(model: str, asked: str | None) -> Round:
    """It may lack the model."""
    if asked:
        return ROUNDS[f"v{asked.removeprefix('v')}"]
    having = [name for name, each in ROUNDS.items() if model in each.models]
    return ROUNDS[having[-1] if having and PKBS_ROUND not in having else PKBS_ROUND]
