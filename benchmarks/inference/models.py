"""The models that our implementation knows, and the way of a model's file to the machine."""

from typing import NamedTuple

from accelbench import errors, storage
from accelbench.config.specs import RunSpec
from accelbench.config.spelling import suggest
from accelbench.datasets import staging, transfer
from accelbench.datasets.on_machine import OnMachine
from accelbench.files import digest
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source
from accelbench.storage.folder import Folder


class Weights(NamedTuple):
    architecture: str
    repository: str
    """On Hugging Face."""
    file: str
    sha256: str


class Model(NamedTuple):
    name: str
    task: str
    dataset: str | None = None
    weights: Weights | None = None
    mini_weights: Weights | None = None
    samples_in_memory: int = 16
    """How many a performance run draws from."""

    def weights_at(self, scale: str) -> Weights | None:
        return (scale == "mini" and self.mini_weights) or self.weights


_RESNET = Model(
    "resnet50",
    "classification",
    "imagenet_val",
    Weights(
        "resnet50",
        "timm/resnet50.a1_in1k",
        "model.safetensors",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    Weights(
        "resnet18",
        "timm/resnet18.a1_in1k",
        "model.safetensors",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    samples_in_memory=1024,
)
_SSD_MOBILENET = Model(
    "ssd-mobilenet",
    "detection",
    "coco",
    Weights(
        "ssd-mobilenet",
        "onnxmodelzoo/ssd_mobilenet_v1_12",
        "ssd_mobilenet_v1_12.onnx",
        "b8fba5e404077d4048d27fcd1667e85e27e192eb9bf51e696c46a3acd7d21058",
    ),
    samples_in_memory=256,
)
_MODELS = {"resnet": _RESNET, "resnet50": _RESNET, "ssd-mobilenet": _SSD_MOBILENET}
USERS_OWN = Model("onnx", "any")


def known(name: str) -> Model | None:
    return _MODELS.get(name.lower().replace("_", "-"))


def suggestion(name: str) -> str:
    return suggest(name, _MODELS)


def find(source: Source, name: str | None) -> File:
    """The file of that name at the top of a folder, or the file that `source` itself is."""
    if not (file := source.file(name)):
        raise errors.Config.InvalidValue(
            f"{source} has no {name}." if name else f"{source} is not a file."
        )
    return file


def bring(vm: Vm, run: RunSpec, location: str, name: str | None) -> tuple[str, bool]:
    """Returns the file's path on the machine, and whether it was there already."""
    if path := staging.as_path_on_machine(run, location):
        return find(OnMachine(vm, path), name).address, True
    file = find(source := storage.at(location), name)
    if isinstance(source, Folder) and vm.abilities.is_controller:
        return file.address, True
    folder = f"{staging.root_on(vm, run)}/models/{digest(location)}"
    moved = transfer.fetch(vm, source, [file], folder, replaces=True)
    return f"{folder}/{file.name}", not moved.files
