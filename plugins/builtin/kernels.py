"""The built-in lifting kernels."""

from collections.abc import Callable

from equirom import lifting
from equirom.plugins.hooks import hookimpl


@hookimpl
def equirom_kernels() -> dict[str, Callable[..., lifting.LiftingKernel]]:
    return {
        "cake": lifting.Cake,
        "von_mises": lifting.VonMises,
        "gabor": lifting.Gabor,
        "delta": lifting.Delta,
        "cauchy": lifting.Cauchy,
        "multiscale_cake": lifting.MultiscaleCake,
        "cake3d": lifting.Cake3D,
        "cylinder": lifting.CylinderWindows,
        "monogenic": lifting.Monogenic,
        "designed": lifting.DesignedKernel,
    }
