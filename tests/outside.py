"""Groups as an outsider would write them, with nothing but the six required methods."""

import torch

import equirom as er


class Additive(er.groups.LieGroup):
    def identity(self):
        return torch.zeros(1, dtype=torch.float64)

    def compose(self, g, h):
        return g + h

    def inverse(self, g):
        return -g

    def exp(self, velocity):
        return velocity

    def log(self, g):
        return g


class Turns(Additive):
    def act(self, g, points):
        turned = torch.view_as_complex(points.contiguous()) * torch.exp(1j * g[..., 0])
        return torch.view_as_real(turned)


class Shear(Additive):
    def act(self, g, points):
        return points + g * points.flip(-1) * points.new_tensor([1, 0])
