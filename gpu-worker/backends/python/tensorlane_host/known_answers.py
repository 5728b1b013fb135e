"""A convolution and a matrix product, which between them use cuDNN, cuBLAS and copies to and from a GPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .model import Array, Failure

# The answers are whole numbers, which TF32 gives exactly, and Winograd's and Fourier's methods nearly.
TOLERANCE = 0.05

Operation = Callable[[Array, Array], Array]


def check_known_answers(convolve: Operation, multiply: Operation) -> None:
    """`convolve` takes images as NCHW and filters as OIHW, at stride 1 with no padding. Both take float32."""
    random = np.random.default_rng(0)
    images, filters, left, right = (
        random.integers(-3, 4, shape) for shape in [(2, 4, 8, 8), (8, 4, 3, 3), (16, 32), (32, 16)]
    )
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    for name, operation, first, second, expected in [
        ("convolution", convolve, images, filters, np.einsum("ncyxij,ocij->noyx", windows, filters)),
        ("product", multiply, left, right, left @ right),
    ]:
        actual = operation(first.astype(np.float32), second.astype(np.float32))
        if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=0, atol=TOLERANCE):
            raise Failure("device", f"a {name} with a known answer gave another.")
