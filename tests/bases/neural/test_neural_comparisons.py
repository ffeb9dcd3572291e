"""NIF, autoencoders and latent Fourier analysis."""

import numpy as np
import pytest
import torch
from fields import bell, error, pod_error, unit
from scipy.linalg import subspace_angles

import equirom as er
from equirom.bases.neural.comparisons.siren import Siren
from equirom.bases.neural.samples import Chance
from equirom.bases.progress import Progress

X, T = unit(32), np.linspace(0, 1, 17)
CIRCLE = er.Grid(X, periodic=True)
PULSE = er.Snapshots(bell(X, 0.3 + 0.4 * T, 0.12), CIRCLE, T)


def test_a_linear_autoencoder_finds_the_subspace_of_pod():
    fields = np.random.default_rng(0).standard_normal((17, 32)) * 0.8 ** np.arange(32)
    basis = er.basis("autoencoder", ranks=3, linear=True).fit(er.Snapshots(fields, CIRCLE))
    spanned = basis.decode(er.State(np.eye(3))).numpy()
    assert subspace_angles(spanned.T, np.linalg.svd(fields)[2][:3].T).max() < 1e-5
    assert basis.error == pytest.approx(pod_error(fields, 3), rel=1e-10)


def test_the_last_layer_form_is_pod_at_any_points():
    basis = er.basis("nif", ranks=3, last_layer=True)
    (state,) = basis.fit_encode(PULSE)
    assert basis.error == pytest.approx(pod_error(PULSE.fields, 3), rel=3e-2)
    assert (
        error(basis.decode(state, points=X + 0.01), bell(X + 0.01, 0.3 + 0.4 * T, 0.12)) < 1.05 * basis.error
    )


@pytest.mark.parametrize(
    ("name", "options"), [("nif", {"width": 8, "steps": 40}), ("autoencoder", {"width": 4, "steps": 120})]
)
def test_one_nonlinear_latent_beats_three_modes_on_unseen_snapshots(name, options):
    basis = er.basis(name, ranks=1, **options).fit(PULSE[::2])
    assert error(basis.decode(basis.encode(PULSE[1::2])), PULSE.fields[1::2]) < pod_error(PULSE.fields, 3)


def test_the_jacobian_of_the_sine_network_matches_autograd():
    siren, chance = Siren(2, 3, 2), Chance(0, torch.device("cpu"))
    weights, inputs = siren.initial(3.0, chance)[None], chance.normal(1, 4, 2)
    expected = torch.autograd.functional.jacobian(lambda w: siren.values(w, inputs), weights)
    assert error(siren.jacobian(weights, inputs)[1], expected[..., 0, :]) < 1e-13


def test_latent_wavenumbers_of_a_linear_autoencoder_are_those_of_the_field():
    def waves(x):
        return [np.cos(2 * np.pi * (x - T[:, None])), 0.5 * np.sin(2 * np.pi * (3 * x + T[:, None]))]

    basis = er.basis("latent_fourier", ranks=4, linear=True)
    (state,) = basis.fit_encode(er.Snapshots(sum(waves(X)), CIRCLE, T))
    assert basis.wavenumbers.tolist() == [1, 1, 3, 3]
    assert basis.shift_error < 1e-9
    assert error(basis.decode(basis.filtered(state, [3])), waves(X)[1]) < 1e-9
    assert error(basis.decode(basis.shifted(state, 0.13)), sum(waves(X - 0.13))) < 1e-9
    assert error(basis.decode(basis.shifted(state, -0.13)), sum(waves(X - 0.13))) > 0.5


@pytest.mark.parametrize("name", ["nif", "autoencoder"])
def test_complex_channels_on_an_odd_plane_are_seeded_and_saved(name, tmp_path):
    grid, before = er.Grid(unit(9), unit(5), periodic=(True, False)), torch.get_rng_state()
    fields = np.exp(1j * T[:6, None, None, None] * np.arange(90).reshape(2, 9, 5) / 90).astype(np.complex64)
    data = er.Snapshots(fields, grid, T[:6])
    first, again = (er.fit(data, basis=name, ranks=1, width=3, steps=3) for _ in range(2))
    first.save(tmp_path / "model.equirom")
    decoded = er.load(tmp_path / "model.equirom").decode(first.state)
    assert (decoded.shape, decoded.dtype) == (fields.shape, torch.complex64)
    assert torch.equal(decoded, again.decode(again.state))
    assert error(decoded, fields) == pytest.approx(first.basis.error, rel=1e-4)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("name", ["nif", "autoencoder"])
def test_an_interruption_keeps_the_best_model(name, monkeypatch):
    errors = []

    def report(self, value):
        errors.append(value)
        if len(errors) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "report", report)
    with pytest.warns(UserWarning, match="interrupted"):
        basis = er.basis(name, ranks=1, width=4).fit(PULSE)
    assert basis.error == pytest.approx(min(errors), rel=1e-4)
    assert basis.error < errors[0]


def test_bad_input_names_its_cause():
    fitted, gappy = (
        er.basis("autoencoder", linear=True).fit(PULSE),
        PULSE.fields.where(PULSE.fields > 0.1, np.nan),
    )
    for call, kind, words in [
        (lambda: er.basis("nif", 3), TypeError, "give the ranks as ranks="),
        (lambda: er.basis("nif", last_layer="yes"), TypeError, "last_layer must be True or False"),
        (lambda: er.basis("nif", width=64).fit(PULSE), ValueError, "at most 6000 can be trained"),
        (lambda: er.basis("nif").fit(PULSE[:2]), ValueError, "4 latents from 2 snapshots"),
        (lambda: er.basis("autoencoder", steps=0), ValueError, "steps must be at least 1"),
        (lambda: er.basis("autoencoder").fit(PULSE[:2]), ValueError, "carry at most 2"),
        (lambda: er.basis("autoencoder").fit(er.Snapshots(gappy, CIRCLE)), ValueError, "complete snapshots"),
        (lambda: er.basis("autoencoder").fit(er.Snapshots(gappy, points=X)), ValueError, "scattered points"),
        (lambda: er.basis("autoencoder").encode(PULSE), ValueError, "not fitted"),
        (
            lambda: er.basis("latent_fourier").fit(er.Snapshots(PULSE.fields, er.Grid(X))),
            ValueError,
            "periodic axis",
        ),
        (lambda: fitted.encode(er.Snapshots(PULSE.fields, er.Grid(2 * X))), ValueError, "resample them"),
        (lambda: fitted.decode(er.State(np.ones((1, 3)))), ValueError, "4 real amplitudes"),
    ]:
        with pytest.raises(kind, match=words):
            call()
