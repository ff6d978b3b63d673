"""The models of `--scale=short` in plain PyTorch, with their losses and optimizers.

They take the same inputs as ours, and have the same weights and products.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

_SMOOTHING = 0.1
_VOCABULARY, _LENGTH, _PAD = 32_768, 64, 0


class Baseline(NamedTuple):
    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor
    loss: Callable
    optimizer: Callable
    """From the weights. The rates are fixed and small, as a schedule changes no step's cost."""
    clip_norm: float | None = None


def as_autocast(embedded):
    """Autocast would leave it, and so every sum after it, in float32. Ours does not."""
    device = embedded.device.type
    is_mixed = device != "meta" and torch.is_autocast_enabled(device)
    return embedded.to(torch.get_autocast_dtype(device)) if is_mixed else embedded


def _unit(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            *(_unit(inputs, width, 1), nn.ReLU(), _unit(width, width, 3, stride), nn.ReLU()),
            _unit(width, 4 * width, 1),
        )
        self.shortcut = (
            nn.Identity() if inputs == 4 * width else _unit(inputs, 4 * width, 1, stride)
        )

    def forward(self, x):
        return (self.path(x) + self.shortcut(x)).relu()


class ResNet50(nn.Module):
    def __init__(self):
        super().__init__()
        layers, inputs = [_unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                layers.append(Bottleneck(inputs, 64 << stage, 2 if stage and not block else 1))
                inputs = 256 << stage
        self.body, self.head = nn.Sequential(*layers), nn.Linear(inputs, 1000)
        self.register_buffer("mean", torch.tensor([123.68, 116.78, 103.94]))

    def forward(self, images):
        """Bytes with the channels last, which the permutation leaves where they are."""
        return self.head(self.body((images - self.mean).permute(0, 3, 1, 2)).mean((2, 3)))


class Lars(torch.optim.SGD):
    """MLPerf's. It scales all the gradients at once, and leaves the rest to SGD."""

    def __init__(self, weights, decay=2e-4, trust=0.001):
        super().__init__(weights, lr=0.01, momentum=0.9, foreach=True)
        self._kernels = [each for each in self.param_groups[0]["params"] if each.dim() > 1]
        self._decay, self._trust = decay, trust

    @torch.no_grad()
    def step(self):
        gradients = [each.grad for each in self._kernels]
        size, push = (torch.stack(torch._foreach_norm(each)) for each in (self._kernels, gradients))
        ratios = self._trust * size / (push + self._decay * size)
        torch._foreach_add_(gradients, self._kernels, alpha=self._decay)
        torch._foreach_mul_(gradients, torch.where((size > 0) & (push > 0), ratios, 1).unbind())
        super().step()


def resnet50(batch):
    model = ResNet50().to(memory_format=torch.channels_last)
    images = torch.randint(256, (batch, 224, 224, 3), dtype=torch.uint8)
    loss = partial(functional.cross_entropy, label_smoothing=_SMOOTHING)
    return Baseline(model, images, torch.randint(1000, (batch,)), loss, Lars)


class InstanceNorm(nn.Module):
    """PyTorch's own moves the channels to the front, and the next convolution moves them back."""

    def __init__(self, width):
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, volumes):
        x = volumes.permute(0, 2, 3, 4, 1).float()
        variance, mean = torch.var_mean(x, (1, 2, 3), correction=0, keepdim=True)
        x = (x - mean) * ((variance + 1e-5).rsqrt() * self.scale) + self.bias
        return x.to(volumes.dtype).contiguous().permute(0, 4, 1, 2, 3)


def _stage(inputs, width, stride):
    layers = []
    for channels, step in ((inputs, stride), (width, 1)):
        conv = nn.Conv3d(channels, width, 3, step, 1, bias=False)
        layers += [conv, InstanceNorm(width), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet3D(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 320, 320)):
        super().__init__()
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList([_stage(1, widths[0], 1), *(_stage(a, b, 2) for a, b in pairs)])
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in reversed(pairs))
        self.up = nn.ModuleList(_stage(2 * a, a, 1) for a, _ in reversed(pairs))
        self.head = nn.Conv3d(widths[0], 3, 1)

    def forward(self, volumes):
        x, skipped = volumes.permute(0, 4, 1, 2, 3), []
        for stage in self.down:
            x = stage(x)
            skipped.append(x)
        for enlarge, stage, skip in zip(self.enlarge, self.up, skipped[-2::-1], strict=True):
            larger = enlarge(x).contiguous(memory_format=torch.channels_last_3d)  # As cuDNN's is.
            x = stage(torch.cat([larger, skip], 1))
        return self.head(x)


def _dice_and_cross_entropy(logits, labels):
    classes = torch.arange(3, device=labels.device)[:, None, None, None]
    wanted, log_said = (labels[:, None] == classes).float(), logits.log_softmax(1)
    said, true, voxels = log_said[:, 1:].exp(), wanted[:, 1:], (2, 3, 4)
    dice = (2 * (said * true).sum(voxels) + 1e-6) / ((said + true).sum(voxels) + 1e-6)
    return ((1 - dice).mean() - (wanted * log_said).sum(1).mean()) / 2


def unet3d(batch):
    model, shape = UNet3D().to(memory_format=torch.channels_last_3d), (batch, 128, 128, 128)
    labels = torch.randint(3, shape, dtype=torch.uint8)
    optimizer = partial(torch.optim.SGD, lr=1e-4, momentum=0.9, nesterov=True, foreach=True)
    return Baseline(model, torch.randn(*shape, 1), labels, _dice_and_cross_entropy, optimizer)


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key_and_value = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x, mask, memory=None):
        """With no mask it is causal."""
        x = self.norm(x)
        parts = (self.query(x), *self.key_and_value(x if memory is None else memory).chunk(2, -1))
        heads = [each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in parts]
        x = functional.scaled_dot_product_attention(*heads, mask, is_causal=mask is None)
        return self.out(x.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width, filter_size, heads, is_decoder):
        super().__init__()
        self.own, self.drop = Attention(width, heads), nn.Dropout(0.1)
        self.cross = Attention(width, heads) if is_decoder else None
        self.dense = nn.Sequential(
            *(nn.LayerNorm(width), nn.Linear(width, filter_size), nn.ReLU()),
            nn.Linear(filter_size, width),
        )

    def forward(self, x, mask, memory=None):
        x = x + self.drop(self.own(x, mask if memory is None else None))
        if memory is not None:
            x = x + self.drop(self.cross(x, mask, memory))
        return x + self.drop(self.dense(x))


class Transformer(nn.Module):
    def __init__(self, layers, width, filter_size, heads):
        super().__init__()
        self.embedding, self.drop = nn.Embedding(_VOCABULARY, width), nn.Dropout(0.1)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(width, filter_size, heads, is_decoder) for _ in range(layers))
            for is_decoder in (False, True)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        angles = torch.arange(_LENGTH)[:, None] * 10_000 ** -torch.linspace(0, 1, width // 2)
        self.register_buffer("positions", torch.hstack([angles.sin(), angles.cos()]))

    def _embed(self, tokens):
        x = self.embedding(tokens)
        return self.drop(as_autocast(x * x.shape[-1] ** 0.5 + self.positions))

    def forward(self, pairs):
        source, target = pairs.unbind(1)
        memory, mask = self._embed(source), (source != _PAD)[:, None, None]
        for layer in self.encoder:
            memory = layer(memory, mask)
        memory, x = self.encoder_norm(memory), self._embed(functional.pad(target[:, :-1], (1, 0)))
        for layer in self.decoder:
            x = layer(x, mask, memory)
        return functional.linear(self.decoder_norm(x), self.embedding.weight)


def _token_loss(logits, labels):
    return functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), ignore_index=_PAD, label_smoothing=_SMOOTHING
    )


def _transformer(sizes, batch):
    pairs, labels = (torch.randint(_VOCABULARY, (batch, *more, _LENGTH)) for more in ((2,), ()))
    optimizer = partial(torch.optim.Adam, lr=1e-5, betas=(0.9, 0.997), eps=1e-9, fused=True)
    return Baseline(Transformer(*sizes), pairs, labels, _token_loss, optimizer)


def _llama(batch, shape):
    from tests.perf.gpu import llama  # Only it needs transformers.

    return llama.baseline(batch, shape)


BASELINES = {
    "llama": _llama,
    "resnet50": resnet50,
    "unet3d": unet3d,
    "transformer_base": partial(_transformer, (6, 512, 2048, 8)),
    "transformer_tiny": partial(_transformer, (2, 128, 512, 4)),
}
