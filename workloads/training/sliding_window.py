"""Mean Dice over whole volumes, from windows that overlap by half and are weighted by a Gaussian.

A window is eight tiles of half its side. Sums are kept tile by tile on the device, so volumes of
any size run on the same two compiled programs.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from .inputs.dataset import Array
from .inputs.loader import Loader
from .task import Task, Variables

CLASSES = 3
SMOOTHING = 1e-6

_CORNERS = list(itertools.product((0, 1), repeat=3))
_AIR = -2.2
_NO_CLASS = 255


def gaussian(side: int) -> Array:
    line = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (side / 8)) ** 2)
    cube = np.cbrt(np.einsum("i,j,k->ijk", line, line, line))
    return np.asarray(cube / cube.max(), np.float32)


def fitted(volume: Array, tile: int, filling: float) -> Array:
    """Each side is trimmed or padded, at both ends, to the nearest number of tiles."""
    cuts, pads = [], []
    for side in volume.shape:
        extra = side % tile if side % tile < tile // 2 else 0
        lacking = max(-(side - extra) % tile, 2 * tile - (side - extra))
        cuts.append(slice(extra // 2, side - (extra - extra // 2)))
        pads.append((lacking // 2, lacking - lacking // 2))
    return np.pad(volume[tuple(cuts)], pads, constant_values=filling)


class SlidingWindow:
    def compile(self, task: Task, variables: Variables, mesh: Mesh) -> None:
        self._task, self._tile = task, task.dataset.blank()[1].shape[0] // 2
        self._add_window = jax.jit(self._window, compiler_options=task.compiler_options)
        self._overlaps = jax.jit(_overlaps)
        blank = np.zeros((2 * self._tile,) * 3, np.float32)
        zeros = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), variables)
        for device in jax.local_devices():
            self.dice(jax.device_put(zeros, device), device, blank, blank.astype(np.uint8))

    def _window(self, variables: Variables, tiles: list[Any], sums: list[Any]) -> list[Any]:
        tile = self._tile
        window = jnp.stack(tiles).reshape(2, 2, 2, tile, tile, tile).transpose(0, 3, 1, 4, 2, 5)
        inputs = window.reshape(1, *(2 * tile,) * 3, 1)
        logits: Any = self._task.model.apply(variables, inputs, training=False)
        weighted = (logits[0] * gaussian(2 * tile)[..., None]).reshape(*window.shape, CLASSES)
        corners = (weighted[i, :, j, :, k] for i, j, k in _CORNERS)
        return [so_far + corner for so_far, corner in zip(sums, corners, strict=True)]

    def dice(self, variables: Variables, device: Any, image: Array, label: Array) -> Array:
        """For each class but the background."""
        tile = self._tile
        image, label = fitted(image, tile, _AIR), fitted(label, tile, _NO_CLASS)
        counts = [side // tile for side in image.shape]

        def cut(volume: Array, at: tuple[int, ...]) -> jax.Array:
            part = volume[tuple(slice(n * tile, (n + 1) * tile) for n in at)]
            return jax.device_put(np.ascontiguousarray(part), device)  # type: ignore[no-any-return]

        tiles = {at: cut(image, at) for at in np.ndindex(*counts)}
        zeros = jax.device_put(np.zeros((tile, tile, tile, CLASSES), np.float32), device)
        sums = dict.fromkeys(tiles, zeros)
        for start in np.ndindex(*(count - 1 for count in counts)):
            places = [tuple(a + b for a, b in zip(start, c, strict=True)) for c in _CORNERS]
            added = self._add_window(
                variables, [tiles[p] for p in places], [sums[p] for p in places]
            )
            sums.update(zip(places, added, strict=True))
        # Dividing by the summed weights would not change which class wins.
        found = jax.device_get([self._overlaps(sums[at], cut(label, at)) for at in tiles])
        both, either = np.array(found, np.int64).sum(axis=0)
        return np.asarray((2 * both + SMOOTHING) / (either + SMOOTHING))

    def run(self, variables: Variables, loader: Loader) -> dict[str, float]:
        """Each device of each host takes cases of its own."""
        dataset: Any = self._task.dataset
        own, devices = dataset.eval_keys[loader.host :: loader.hosts], jax.local_devices()

        def total(number: int) -> Array:
            score = partial(self.dice, _on(devices[number], variables), devices[number])
            scores = [score(*dataset.volume(key)) for key in own[number :: len(devices)]]
            return np.asarray(np.sum([np.zeros(CLASSES - 1), *scores], axis=0))

        with ThreadPoolExecutor(len(devices)) as threads:
            here = np.sum(list(threads.map(total, range(len(devices)))), axis=0)
        by_host = multihost_utils.process_allgather(here[None], tiled=True)
        means = by_host.sum(axis=0) / len(dataset.eval_keys)
        by_class = {f"dice_{n}": float(mean) for n, mean in enumerate(means, start=1)}
        return {"accuracy": float(means.mean()), **by_class}


def _on(device: Any, variables: Variables) -> Variables:
    def own_copy(leaf: jax.Array) -> Any:
        [shard] = (each for each in leaf.addressable_shards if each.device == device)
        # A lone device's shard keeps the mesh in its type, and so would the sums. Each mix of
        # those with fresh ones would be compiled anew, on the clock.
        return jax.device_put(shard.data, device)

    return dict(jax.tree.map(own_copy, variables))


def _overlaps(logits: jax.Array, label: jax.Array) -> jax.Array:
    classes = jnp.arange(1, CLASSES)
    is_said = (logits.argmax(-1)[..., None] == classes) & (label != _NO_CLASS)[..., None]
    is_true = label[..., None] == classes
    count = partial(jnp.sum, axis=(0, 1, 2))
    return jnp.stack([count(is_said & is_true), count(is_said) + count(is_true)])
