"""What all layers share: checks of their input, and tables that follow them across devices and precisions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup
from equirom.lifting.layers.fibre import Fibre

Init = TypeVar("Init", bound=Callable[..., None])


def built_on_cpu(init: Init) -> Init:
    """Run a module's constructor on the processor, where groups are, and then move it to the default device."""

    @wraps(init)
    def build(self: torch.nn.Module, *arguments: Any, **options: Any) -> None:
        device = torch.get_default_device()
        if device.type == "cpu":
            return init(self, *arguments, **options)
        with torch.device("cpu"):
            init(self, *arguments, **options)
        self.to(device)
        return None

    return cast(Init, build)


class Tables(torch.nn.Module):
    """Constant tensors, as attributes that are in no `state_dict`.

    They are rounded afresh from float64 when the module is converted, so `.double()` gives full accuracy,
    and they never fall below float32.
    """

    def __init__(self, **tables: Tensor) -> None:
        super().__init__()
        self._exact = tables
        for name, table in tables.items():
            self.register_buffer(name, _rounded(table, torch.empty(0)), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        table: Tensor = getattr(self, name)
        return table

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name, table in self._exact.items():
            self._buffers[name] = _rounded(table, fn(self[name]))
        return self


def _rounded(table: Tensor, like: Tensor) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32) if table.is_floating_point() else table.dtype
    return table.to(like.device, dtype, copy=True)


class Layer(torch.nn.Module):
    """A module on scores `(B, C, N, *space)`, whose plane `j` belongs to row `j` of `subgroup.table`."""

    takes_images: ClassVar[bool] = False
    shown: ClassVar[tuple[str, ...]] = ()  # The attributes that the repr lists.

    @built_on_cpu
    def __init__(self, subgroup: DiscreteSubgroup, in_channels: int | None = None) -> None:
        super().__init__()
        self.fibre = Fibre(subgroup)
        self.subgroup, self.in_channels = subgroup, in_channels
        self.planes, self.dim = self.fibre.planes, self.fibre.dim

    def check(self, score: Any, weight: Tensor | None = None) -> None:
        """Make sure that this layer, which has `weight` among its parameters, can take `score`."""
        layer, name = type(self).__name__, "images" if self.takes_images else "score"
        if not isinstance(score, Tensor):
            raise TypeError(f"{name} must be a tensor, got a {type(score).__name__}; use torch.as_tensor")
        if score.is_complex():
            raise TypeError(
                f"{name} must be real for {layer}, got complex values; lift with real=True, or give "
                "torch.cat([score.real, score.imag], 1)"
            )
        if not score.is_floating_point():
            raise TypeError(f"{name} must hold floats, got {score.dtype}; convert it with .float()")
        if score.ndim != self.dim + (2 if self.takes_images else 3) or 0 in score.shape[2:]:
            axes, fix = ("", "") if self.takes_images else ("fibre, ", "; lift images first")
            raise ValueError(
                f"{name} must have the axes (batch, channel, {axes}{self.dim} of space) for {layer}, got shape "
                f"{tuple(score.shape)}{fix}"
            )
        if not self.takes_images and score.shape[2] != self.planes:
            raise ValueError(
                f"score has {score.shape[2]} planes on its fibre axis, but the subgroup of {layer} has "
                f"{self.planes} elements; build the lift and the layer on the same subgroup"
            )
        if self.in_channels is not None and score.shape[1] != self.in_channels:
            raise ValueError(
                f"{layer} was built for {self.in_channels} channels, got {name} of shape {tuple(score.shape)} "
                f"with {score.shape[1]}; build it for as many"
            )
        if weight is not None and score.dtype != weight.dtype and not autocasting(score):
            raise TypeError(
                f"{layer} holds {weight.dtype}, got {name} in {score.dtype}; convert one of them with .to()"
            )

    def extra_repr(self) -> str:
        return ", ".join([repr(self.subgroup), *(f"{name}={getattr(self, name)!r}" for name in self.shown)])


def autocasting(values: Tensor) -> bool:
    """Tell whether autocast is on for the device of `values`."""
    return not values.is_meta and torch.is_autocast_enabled(values.device.type)


def as_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """Return `value`, after making sure that it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def as_flag(value: Any, name: str) -> bool:
    """Return `value`, after making sure that it is True or False."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value
