"""A matrix product in FP8, with one scale for each operand, taken from its largest value."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class _Scaled(NamedTuple):
    values: jax.Array
    scale: jax.Array

    @classmethod
    def of(cls, x: jax.Array, dtype: Any) -> "_Scaled":
        most = float(jnp.finfo(dtype).max)  # type: ignore[no-untyped-call]
        scale = jnp.maximum(jnp.abs(x).max().astype(jnp.float32), 1e-12) / most
        return cls(jnp.clip(x / scale, -most, most).astype(dtype), scale)


def _product(a: _Scaled, b: _Scaled, axes: Any, dtype: Any, precision: Any = None) -> jax.Array:
    product = jax.lax.dot_general(a.values, b.values, (axes, ((), ())), precision, dtype)
    return (product * (a.scale * b.scale)).astype(dtype)


@jax.custom_vjp
def matmul(x: jax.Array, weights: jax.Array) -> jax.Array:
    return _forward(x, weights)[0]


def _forward(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, tuple[_Scaled, _Scaled]]:
    rows, columns = (_Scaled.of(each, jnp.float8_e4m3fn) for each in (x, weights))
    return _product(rows, columns, ((x.ndim - 1,), (0,)), x.dtype), (rows, columns)


def _backward(kept: tuple[_Scaled, _Scaled], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gradients need E5M2's range, and the highest precision turns off cuBLAS's rough sums."""
    (rows, columns), scaled = kept, _Scaled.of(gradient, jnp.float8_e5m2)
    *tokens, last = range(gradient.ndim)
    return (
        _product(scaled, columns, ((last,), (1,)), gradient.dtype, "highest"),
        _product(rows, scaled, (tokens, tokens), gradient.dtype, "highest"),
    )


matmul.defvjp(_forward, _backward)
