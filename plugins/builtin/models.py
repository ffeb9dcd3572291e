"""The built-in reduced models."""

from collections.abc import Callable

from equirom.plugins.hooks import hookimpl
from equirom.roms import Galerkin, NeuralODE, OperatorInference, ReducedModel


@hookimpl
def equirom_models() -> dict[str, Callable[..., ReducedModel]]:
    return {"opinf": OperatorInference, "galerkin": Galerkin, "neural_ode": NeuralODE}
