"""A group's options survive saving, or saving is refused."""

from dataclasses import dataclass

import numpy as np
import pytest
from outside import Additive

import equirom as er
from equirom.plugins.conformance.saving import reloaded


class Speed(Additive):
    def __init__(self, c=1.0):
        self.c = c

    def act(self, g, points):
        return points + self.c * g


@dataclass(frozen=True)
class Frozen(Speed):
    c: float = 1.0


@pytest.fixture(autouse=True)
def _speeds():
    er.plugins.register("speeds", groups={"speed": Speed, "frozen": Frozen, "half": lambda v: Speed(v / 2)})
    yield
    er.plugins.unregister("speeds")


@pytest.mark.parametrize(
    ("name", "options"), [("speed", {"c": 2.0}), ("frozen", {"c": 2.0}), ("half", {"v": 4})]
)
def test_the_options_of_a_look_up_are_saved(name, options):
    assert reloaded(reloaded(er.group(name, **options))).c == 2


def test_a_model_keeps_them_or_is_not_saved(tmp_path):
    x, t = np.arange(64) / 6.4, np.arange(24) / 10
    u = np.exp(2 * np.cos(np.pi * (x - 1.3 * t[:, None]) / 5))
    data, path = er.Snapshots(u, grid=er.Grid(x, periodic=True), times=t), tmp_path / "model.equirom"
    with pytest.raises(TypeError, match=r"config\(\) omits c"):
        er.fit(data, group=Speed(2.0), ranks=[1], progress=False).save(path)
    assert not path.exists()
    er.fit(data, group=er.group("speed", c=2.0), ranks=[1], progress=False).save(path)
    assert np.abs(er.load(path).predict(t).numpy() - u).max() < 1e-2
