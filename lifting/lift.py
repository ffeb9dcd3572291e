"""The module that lifts images to scores, and brings scores back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup
from equirom.groups.tensors import as_tensor
from equirom.lifting.kernel import LiftingKernel, WindowKernel
from equirom.lifting.options import as_number, as_whole
from equirom.lifting.transform.bank import FilterBank
from equirom.lifting.transform.boundary import Extension, as_modes
from equirom.lifting.transform.inverse import least_squares
from equirom.lifting.transform.memory import TooLargeError, fits
from equirom.lifting.transform.operator import Operator, linear
from equirom.lifting.transform.steering import Steered, as_move
from equirom.lifting.transform.windows import WindowBank

CACHE_ENTRIES = 8
CACHE_BYTES = 1 << 28  # The filters that were used last are kept even if they are larger.
WORK_ARRAYS = 3


class FrameBounds(NamedTuple):
    """Numbers with `lower |f|² ≤ |lift(f)|² ≤ upper |f|²`."""

    lower: float
    upper: float


class Lift(torch.nn.Module):
    """Correlate images `(B, C, *space)` with every copy of a kernel, giving a score `(B, C, N, *space)`.

    Plane `j` belongs to row `j` of `kernel.subgroup.table`. The precision and the device follow the images,
    and integers become float64. The module has no parameters and no state; it caches its filters.

    Parameters
    ----------
    kernel
        Any `LiftingKernel`.
    real
        Whether to return the real part of the score alone, which is about twice as fast.
    boundary
        What lies beyond the edges: "reflect" (`c b a | a b c`), "zeros" or "periodic", or one for each axis.
    padding
        The least distance in samples over which "reflect" and "zeros" hold. By default, `kernel.reach`.
    """

    def __init__(
        self,
        kernel: LiftingKernel,
        real: bool = False,
        boundary: str | Sequence[str] = "reflect",
        padding: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(kernel, LiftingKernel):
            raise TypeError(f"kernel must be a LiftingKernel, such as equirom.kernel('cake'), got {kernel!r}")
        if not isinstance(kernel.subgroup, DiscreteSubgroup):
            raise TypeError(f"the subgroup of {kernel!r} must be a DiscreteSubgroup, got {kernel.subgroup!r}")
        if not isinstance(real, bool):
            raise TypeError(f"real must be True or False, got {real!r}")
        self._kernel, self._dim, self._planes = kernel, kernel.dim, kernel.planes
        as_modes(boundary, self._dim)
        self.real, self.boundary = real, boundary
        self.padding = as_whole(kernel.reach if padding is None else padding, "padding", 0)
        self._cache: dict[tuple[Any, ...], Operator] = {}

    @property
    def kernel(self) -> LiftingKernel:
        """The kernel."""
        return self._kernel

    def forward(self, images: Any) -> Tensor:
        """Return the score of `images`, which is complex unless the lift is real."""
        # The transforms write through NumPy views, which a compiler cannot trace.
        lifted = torch.compiler.disable(self._lifted) if torch.compiler.is_compiling() else self._lifted
        score: Tensor = lifted(images)
        return score

    def _lifted(self, images: Any) -> Tensor:
        if not (isinstance(images, Tensor) and images.dtype in (torch.float32, torch.float64)):
            if isinstance(images, Tensor | np.ndarray):  # Converting might itself exhaust the memory.
                self._require_room(images.shape, torch.float32, torch.device("cpu"))
            images = as_tensor(images, "images")
        if images.is_complex():
            raise TypeError("images must be real, got complex values; lift the two parts as two channels")
        if images.ndim != self._dim + 2:
            raise ValueError(
                f"images must have {self._dim + 2} axes (batch, channel and {self._dim} of space), got shape "
                f"{tuple(images.shape)}; add missing axes with None, as in image[None, None]"
            )
        return self._apply_operator(self._operator(images.shape, images), images)

    def project(self, score: Any) -> Tensor:
        """Return the real part of the sum over the fibre: the images, if `kernel.sums_to_one`."""
        return self._checked(score)[:, :, self.kernel.summed].sum(2).real.contiguous()

    def inverse(self, score: Any, damping: float = 0.0) -> Tensor:
        """Return the images whose score is nearest to `score`, for any kernel that loses no frequency.

        It minimises `|lift(f) - score|² + damping |f|²`: in one step if the boundary is periodic, and by
        conjugate gradients otherwise. Rounding errors grow by `√(upper / lower)` of the frame bounds.
        """
        score, damping = self._checked(score), as_number(damping, "damping", 0)
        if not (self.real or score.is_complex()):
            raise TypeError("score is real, but this lift is complex; invert it with Lift(kernel, real=True)")
        if self.real and score.is_complex():
            raise TypeError("score is complex, but this lift is real; give score.real, or use real=False")
        operator = self._operator((*score.shape[:2], *score.shape[3:]), score.real)
        images = least_squares(operator, score.flatten(0, 1), damping)
        return images.reshape(*score.shape[:2], *images.shape[1:])

    def steer(self, score: Any, angle: Any) -> Tensor:
        """Return the score with its fibre turned: plane `j` then answers to `angle + 2πj / N`.

        `angle` is a number, or any element `g` of the subgroup's parent, which gives the planes of `g h_j`.
        The images are recovered and filtered again, so the result is exact for a score that this lift made.
        """
        move = as_move(self.kernel, angle)
        images = self.project(score) if self.kernel.sums_to_one else self.inverse(score)
        return self._apply_operator(self._operator(images.shape, images, move), images, "score")

    def frame_bounds(self, size: Sequence[int]) -> FrameBounds:
        """Return the least and the greatest factor by which lifting scales the energy of an image of `size`.

        They are sharp for periodic boundaries. For others they are those of the padded period, and hold for
        images that vanish near the edges.
        """
        if not isinstance(size, Sequence) or len(size) != self._dim:
            raise ValueError(f"size must give the samples along each of {self._dim} space axes, got {size!r}")
        shape = (1, 1, *(as_whole(n, "size", 1) for n in size))
        return FrameBounds(*map(float, self._operator(shape, torch.zeros(0).double()).gains.aminmax()))

    def _apply_operator(self, operator: Operator, images: Tensor, name: str = "images") -> Tensor:
        score = linear(images.flatten(0, 1), operator.forward, operator.adjoint, name)
        return score.view(*images.shape[:2], *score.shape[1:])

    def _operator(self, shape: Sequence[int], like: Tensor, move: Tensor | None = None) -> Operator:
        """Return the map for images of this shape, after making sure that they are of a size to lift."""
        size, boundary = tuple(shape[2:]), self.boundary
        key = (size, like.dtype, like.device, self.real, str(boundary), self.padding)
        operator = self._cache.get(key) if move is None else None
        if operator is None:
            extension = Extension(size, as_modes(boundary, self._dim), self.padding)
            filters = (
                2 * math.prod(extension.period) * (WORK_ARRAYS + self._planes // (4 if self.real else 2))
            )
            self._require_room(shape, like.dtype, like.device, filters)
            operator = self._build(extension, like, move)
        else:
            self._require_room(shape, like.dtype, like.device)
        if move is None and next(reversed(self._cache), None) != key:
            self._keep(key, operator)
        return operator

    def _require_room(
        self, shape: Sequence[int], dtype: torch.dtype, device: torch.device, more: int = 0
    ) -> None:
        """Make sure that the score of images of this shape fits, with `more` real numbers."""
        needed = (math.prod(shape) * self._planes * (1 if self.real else 2) + more) * dtype.itemsize
        if not fits(needed, device):
            raise TooLargeError(
                f"a score of shape {(*shape[:2], self._planes, *shape[2:])} is too large for memory: it needs "
                f"at least {needed / 2**30:,.1f} GiB; lift fewer or smaller images at a time, or use fewer "
                "planes, real=True or float32"
            )

    def _keep(self, key: tuple[Any, ...], operator: Operator) -> None:
        """Make an entry the newest. The cache is replaced, so that a thread that reads it is not disturbed."""
        kept = [*(entry for entry in self._cache.items() if entry[0] != key), (key, operator)][
            -CACHE_ENTRIES:
        ]
        while len(kept) > 1 and sum(held.nbytes for _, held in kept) > CACHE_BYTES:
            del kept[0]
        self._cache = dict(kept)

    @torch.inference_mode(False)  # What is kept must serve autograd later.
    @torch.no_grad()
    def _build(self, extension: Extension, like: Tensor, move: Tensor | None) -> Operator:
        kernel, size = self.kernel, extension.shape
        least = kernel.min_size if isinstance(kernel.min_size, tuple) else (kernel.min_size,) * self._dim
        if any(n < bound for n, bound in zip(size, least, strict=True)):
            raise ValueError(
                f"images of size {size} are too small for {kernel!r}, which needs at least {least}; pad them "
                "or use a smaller kernel, and put channels before the space axes"
            )
        like = torch.zeros(0, dtype=like.dtype, device=like.device)
        if isinstance(kernel, WindowKernel):
            return WindowBank(kernel, size, self.real, like, move)
        return FilterBank(kernel if move is None else Steered(kernel, move), extension, self.real, like)

    def _checked(self, score: Any) -> Tensor:
        tensor = as_tensor(score, "score")
        if tensor.ndim != self._dim + 3 or tensor.shape[2] != self._planes:
            raise ValueError(
                f"score must have {self._dim + 3} axes (batch, channel, {self._planes} planes and {self._dim} "
                f"of space), got shape {tuple(tensor.shape)}; give what this lift returned"
            )
        return tensor

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": {}}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return f"{self.kernel!r}, real={self.real}, boundary={self.boundary!r}, padding={self.padding}"
