"""The sizes of a Llama, and the one formula by which every engine's and chip's work is counted."""

from dataclasses import dataclass

FLOP_FORMULA = "causal: 6N + 6LdS"


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    key_value_heads: int
    vocabulary: int
    sequence_length: int

    @property
    def key_value_width(self) -> int:
        return self.width // self.heads * self.key_value_heads

    @property
    def matrix_weights_per_layer(self) -> int:
        return self.width * (
            2 * self.width + 2 * self.key_value_width + 3 * self.feed_forward_width
        )

    @property
    def parameters(self) -> int:
        norms = (2 * self.layers + 1) * self.width
        return (
            self.layers * self.matrix_weights_per_layer + 2 * self.vocabulary * self.width + norms
        )

    @property
    def flops_per_token(self) -> int:
        """Of the matrix products, forward and backward. What is recomputed or masked is no work."""
        weights = self.layers * self.matrix_weights_per_layer + self.vocabulary * self.width
        return 6 * weights + 6 * self.layers * self.width * self.sequence_length


LLAMA31_8B = Shape(32, 4096, 14_336, 32, 8, 128_256, 8192)
MINI = Shape(2, 128, 384, 4, 2, 256, 64)
"""Its tokens are bytes."""
