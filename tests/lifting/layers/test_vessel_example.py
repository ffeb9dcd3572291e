"""The vessel example, on a tiny folder of drawn retinas."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

EXAMPLE = Path(__file__).parents[3] / "examples" / "vessels"


@pytest.fixture
def segment(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    yield importlib.import_module("segment")
    for name in ("segment", "networks", "retinas", "soap"):
        del sys.modules[name]


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for part in ("images", "first_observer", "second_observer"):
        (tmp_path / part).mkdir()
    for name in (f"Image_{child:02}{eye}" for child in range(1, 15) for eye in "LR"):
        vessels = Image.new("1", (50, 48))
        ImageDraw.Draw(vessels).line(random.integers(10, 38, 6).tolist(), 1, 4)
        shade = 1 - 0.4 * np.array(vessels)[..., None]
        Image.fromarray((shade * [180, 90, 40]).astype("u1")).save(tmp_path / "images" / f"{name}.jpg")
        vessels.save(tmp_path / "first_observer" / f"{name}_1stHO.png")
        vessels.save(tmp_path / "second_observer" / f"{name}_2ndHO.png")
    return tmp_path


def test_it_learns_drawn_vessels_without_reading_the_test_children(segment, folder, monkeypatch, capsys):
    for path in folder.glob("*/Image_1[1-4]*"):
        path.unlink()
    ticks = iter(range(1000))
    monkeypatch.setattr(segment, "process_time", lambda: next(ticks))  # A step takes a second on any machine.
    options = ["--networks", "gcnn-cake", "--seconds", "16", "--picture", str(folder / "result.png")]
    segment.main([str(folder), "--validate", *options])
    agreement, _, row = capsys.readouterr().out.splitlines()
    assert agreement.endswith("1.0000")
    assert min(map(float, row.split()[-2:])) > 0.6
    with Image.open(folder / "result.png") as picture:
        assert picture.width > 500
    with pytest.raises(SystemExit):
        segment.main([str(folder), *options])
    assert "Image_11L.jpg is missing" in capsys.readouterr().err


@torch.no_grad()
def test_the_networks_are_small_and_all_but_the_plain_one_turn_with_the_image(segment):
    torch.manual_seed(0)
    images = torch.randn(1, 3, 12, 16)
    for name, build in segment.NETWORKS.items():
        network = build()
        assert sum(parameter.numel() for parameter in network.parameters()) < 5000
        plain, turned = (segment.logits(network, images.rot90(k, (2, 3))) for k in (0, 1))
        assert torch.allclose(turned, plain.rot90(1, (2, 3)), atol=1e-3) == (name != "cnn")
