"""The model, data and hyper-parameters of each benchmark at each scale."""

from ..request import Request
from ..task import Task
from . import classifiers, llama, transformer, unet3d

_RECIPES = {
    "mlperf_resnet": classifiers.mlperf_resnet,
    "mlperf_unet3d": unet3d.recipe,
    "mlperf_llama31_8b": llama.recipe,
    "resnet": classifiers.resnet,
    "mnist": classifiers.mnist,
    "transformer": transformer.recipe,
}


def task_for(request: Request) -> Task:
    return _RECIPES[request.recipe](request)
