"""The group interface. An element is a tensor `(..., p)`, and every method broadcasts."""

import inspect
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.interpolation import InterpolatedAction
from equirom.groups.fields.plain import PlainFields
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_tensor

if TYPE_CHECKING:
    from equirom.groups.lie.base import LieGroup

CATCH_ALL = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _key(value: Any) -> Any:
    """Return a hashable form of a configuration. Unknown objects equal only themselves."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict | list | tuple):
        return tuple(map(_key, value.items() if isinstance(value, dict) else value))
    if isinstance(value, Group):
        return value.signature
    return value if isinstance(value, str | int | float | None) else id(value)


class Group(Storable, ABC):
    """A group that acts on points, and through them on fields: `L_g f(x) = ρ(g) f(g⁻¹x)`."""

    kind = "group"
    space_dim: int | None = None  # The dimension of the points it acts on, where that is fixed.
    _lookup_options: dict[str, Any] | None = None  # What it was asked for with, if it was built by name.

    @abstractmethod
    def identity(self) -> Tensor:
        """Return the identity, `(p,)`."""

    @abstractmethod
    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        """Return `g h`, which acts by `h` first."""

    @abstractmethod
    def inverse(self, g: Tensor) -> Tensor:
        """Return `g⁻¹`."""

    @abstractmethod
    def act(self, g: Tensor, points: Tensor) -> Tensor:
        """Return `g x` for points `(..., d)`."""

    def for_grid(self, grid: Grid) -> Self:
        """Return this group with any settings that were left open taken from `grid`."""
        return self

    @property
    def enclosing(self) -> "Group | None":
        """A larger group in which to fit first, if a setting of this one is to be found from the data."""
        return None

    def adjusted(self, path: Tensor, point: Tensor) -> tuple["Group", Tensor]:
        """Return this group with that setting decided, and its poses along a path `(time, p)` in `enclosing`.

        `point` is where the structure that follows the path lies at the identity.
        """
        return self, path

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        """Return the action on fields shaped, typed and placed like `like`, `(channel, *space)`.

        The default interpolates. Override it where the group has a faster or an exact route.
        """
        return InterpolatedAction(self, grid, like)

    def transform(self, g: Any, fields: Any, grid: Grid, components: Any = 0) -> Tensor:
        """Return `L_g f(x) = ρ(g) f(g⁻¹x)`, with `f` zero beyond open boundaries.

        Parameters
        ----------
        g
            Elements `(..., p)`.
        fields
            Samples `(..., *component axes, *space)`, whose batch axes broadcast with those of `g`.
        grid
            The grid of the samples, and of the result.
        components
            A tensor rank (a field of rank `r` has `r` component axes of length `grid.ndim`), "scalar",
            "vector", a `Tensors` with a weight, or in 3-D e3nn `Irreps` (one component axis).
        """
        return PlainFields(self, fields, grid, components).moved(g, adjoint=False)

    def transform_adjoint(self, g: Any, fields: Any, grid: Grid, components: Any = 0) -> Tensor:
        """Return `L_g* f`: the exact adjoint of `transform`, for the plain sum over samples."""
        return PlainFields(self, fields, grid, components).moved(g, adjoint=True)

    def transform_generators(self, fields: Any, grid: Grid, components: Any = 0) -> Tensor:
        """Return `d/ds L_exp(s e_i) f` at 0, `(..., dim, *component axes, *space)`. See `transform`."""
        return PlainFields(self, fields, grid, components).generators()

    def check(self, g: Any, name: str) -> Tensor:
        """Return `g` as a tensor of floats, after making sure that its last axis has an element's size."""
        return self.check_size(g, self.identity().shape[-1], name)

    def check_size(self, value: Any, size: int | None, name: str) -> Tensor:
        """Return `value` as a tensor of floats whose last axis has `size` entries, unless that is None."""
        floats = value if isinstance(value, Tensor) and value.is_floating_point() else as_tensor(value, name)
        if size is not None and floats.shape[-1:] != (size,):
            raise ValueError(f"{name} must have shape (..., {size}) for {self}, got {tuple(floats.shape)}")
        return floats

    def between(self, g: Tensor, h: Tensor) -> Tensor:
        """Return `g⁻¹ h`, which is unchanged when both are moved by the same element."""
        return self.compose(self.inverse(g), h)

    @property
    def continuous(self) -> "LieGroup":
        """The Lie group in which paths through this group have velocities."""
        raise TypeError(f"{self} has no exp and log; derive it from LieGroup or DiscreteSubgroup")

    def nearest(self, g: Tensor) -> Tensor:
        """Return the element of this group that is nearest to `g`, an element of `continuous`."""
        return self.check_size(g, None, "g")

    def saved_config(self) -> dict[str, Any]:
        """Return `config()` with the look-up's other options, or refuse if an option could be lost."""
        config = self.config()
        if self._lookup_options is not None:
            return self._lookup_options | config
        omitted = [
            name
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if not (config if parameter.kind in CATCH_ALL else name in config)
        ]
        if omitted:
            raise TypeError(
                f"cannot save {type(self).__name__}: its config() omits {', '.join(omitted)}, which its "
                "constructor takes; return every argument from config(), or build the group by name"
            )
        return config

    @property
    def signature(self) -> Any:
        """A key that equal groups share. A group whose settings are not all known equals only itself."""
        try:
            return type(self), _key(self.saved_config())
        except TypeError:
            return id(self)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.config().items() if value is not None)
        return f"{type(self).__name__}({settings})"
