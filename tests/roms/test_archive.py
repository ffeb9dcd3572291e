import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from fields import error, travelling_pair

import equirom as er
from equirom.groups import archive

T = np.linspace(0, 1, 40)
RELEASED = Path(__file__).parent / "released"


@pytest.fixture(scope="module")
def rom():
    return er.fit(travelling_pair(T))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"basis": "pod", "ranks": 5},
        {"group": er.groups.Cylinder(), "ranks": [1, 1]},
        {"group": er.group("cylinder", steps=128), "ranks": [1, 1]},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_a_loaded_model_is_the_saved_one(tmp_path, options, dtype):
    source = travelling_pair(T)
    data = er.Snapshots(source.fields.to(dtype), source.grid, T)
    saved = er.fit([data, data[5:20]], **options)
    saved.save(tmp_path / "a")
    er.load(tmp_path / "a").save(tmp_path / "b")
    loaded = er.load(tmp_path / "b")
    assert torch.equal(loaded.predict(T + 0.5), saved.predict(T + 0.5))
    assert torch.equal(loaded.states[1].poses, saved.states[1].poses)
    assert torch.allclose(loaded.encode(data[3]).amplitudes, saved.encode(data[3]).amplitudes)


def test_format_1_still_opens():
    """The file was saved from `er.fit(travelling_pair(T))`. Never write it again."""
    loaded, later = er.load(RELEASED / "format-1.equirom"), travelling_pair(T + 1)
    assert error(loaded.predict(later.times), later.fields) < 1e-7
    assert error(loaded.decode(loaded.encode(later)), later.fields) < 1e-7


def test_a_format_1_model_of_a_turning_frame_moves_to_a_canvas():
    loaded, x, t = er.load(RELEASED / "format-1-so2.equirom"), np.linspace(-1, 1, 32), np.array([0.5, 3.0])
    u = np.exp(-(abs((x[:, None] + 1j * x) * np.exp(-1.5j * t[:, None, None]) - 0.2) ** 2) / 0.05)
    assert error(loaded.predict(t), u) < 3e-5
    assert error(loaded.decode(loaded.encode(er.Snapshots(u, loaded.fitted_grid))), u) < 3e-5


def test_a_format_2_model_keeps_its_components_and_level():
    loaded, x, turn = er.load(RELEASED / "format-2.equirom"), np.linspace(-1, 1, 28), np.exp(3j)
    blob = np.exp(-(abs((x[:, None] + 1j * x) / turn - 0.2) ** 2) / 0.08)
    found = loaded.predict([2.0])[0] - torch.tensor([0, 0, 5])[:, None, None]
    assert error(found, np.stack([blob * turn.real, blob * turn.imag, blob])) < 1e-3


def test_damage_anywhere_is_noticed(tmp_path, rom):
    rom.save(path := tmp_path / "model")
    whole = path.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for damaged in (
        b"",
        whole[:5],
        whole[:200],
        whole[:-1],
        flipped,
        whole.replace(b"opinf", b"opinx"),
        b"x,u\n1,2",
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            er.load(path)


def test_foreign_newer_and_deeply_nested_files_are_refused(tmp_path, rom, monkeypatch):
    path = tmp_path / "model"
    safetensors.torch.save_file({"x": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="not an equirom model"):
        er.load(path)
    tree = json.dumps(json.loads("[" * 100 + "]" * 100))
    safetensors.torch.save_file(
        {}, path, {"equirom_format": "1", "tree": tree, "crc32": archive._checksum(tree, {})}
    )
    with pytest.raises(ValueError, match="levels deep"):
        er.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", archive.FORMAT_VERSION + 1)
        rom.save(path)
    with pytest.raises(ValueError, match="upgrade"):
        er.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, rom, monkeypatch):
    (path := tmp_path / "model").write_text("old")

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        rom.save(path)
    with pytest.raises(ValueError, match="not fitted"):
        er.model("opinf", er.basis("pod")).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
