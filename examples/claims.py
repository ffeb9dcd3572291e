"""Put the claims of Chase van de Geijn's text on lifting to the test: print a table, and draw each in claims/."""

import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import vonmises

import equirom as er
from equirom.lifting import design_kernel, fibre_spread, uncertainty_gap

N, STEPS = 8, 256
THETA = (torch.arange(STEPS).double() + 0.5) * math.tau / STEPS - math.pi  # From the kernel's own direction.
CIRCLE = torch.stack([THETA.sin(), THETA.cos()], -1)
CAKES = [er.kernel("cake", orientations=N, degree=degree) for degree in range(4)]
ANGLE = "angle from the kernel's direction, radians"


def profile(kernel, radius=1.0):
    return kernel.fourier(radius * CIRCLE)


def on_circle(**options):
    return design_kernel(orientations=N, radii=[1.0], resolution=STEPS, **options)


def distance(a, reference):
    return float((a - reference).norm() / reference.norm())


def variance(psi):
    return float(THETA**2 @ psi**2 / (psi @ psi))


def von_mises(kappa):
    return torch.from_numpy(vonmises.pdf(THETA, kappa))


def least(function, low, high):
    return minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-2})


def optimum_against_wedge(axes):
    wedge, found = profile(CAKES[0]), {}
    axes.fill_between(THETA, wedge, color="0.85", label="B₀")
    variants = {"p = |k|²": {"signed": True}, "p = |k|², k ≥ 0": {}, "p = |k|": {"power": 1}}
    for name, options in variants.items():
        psi = profile(on_circle(smoothness=0, **options))
        found[f"cosine similarity with B0, {name}"] = float(torch.cosine_similarity(psi, wedge, 0))
        axes.plot(THETA, psi, label=name)
    psi = on_circle(smoothness=0.01, signed=True).values[0].roll(STEPS // 2)  # Before its sum is made exact.
    found["distance from B1, with smoothness 0.01"] = distance(profile(CAKES[1]), psi)
    axes.plot(THETA, psi, "--", label="with smoothness")
    axes.set(xlim=(-1.6, 1.6), xlabel=ANGLE, ylabel="spectrum")
    return found


def minimisers(axes):
    omega = math.tau * torch.fft.fftfreq(128, dtype=torch.float64)
    grid = torch.stack(torch.meshgrid(omega, omega, indexing="ij"), -1)

    def deviation(amplitude, places):
        p = amplitude.abs().square().sum(0) / amplitude.abs().square().sum()
        return float(p @ places**2 - (p @ places) ** 2) ** 0.5

    found, gabor = {}, er.kernel("gabor", wavelength=8, sigma=4)
    for name, kernel in {"Gabor": gabor, "cubic cake": CAKES[3]}.items():
        spectrum = kernel.fourier(grid)
        width = deviation(torch.fft.ifft2(spectrum), omega * 128 / math.tau)
        found[f"Δx Δω, {name} (at least 0.5)"] = width * deviation(spectrum, omega)
    # On a circle of radius ρ a Gabor wavelet is the von Mises profile with κ = σ² ω₀ ρ.
    psi = profile(gabor) / profile(gabor).sum()
    found["Gabor on a circle, distance from von Mises"] = distance(
        psi, von_mises(4 * math.pi) * math.tau / STEPS
    )
    found["gap of von Mises"] = uncertainty_gap(gabor)
    orders = [4, 8, 16, 32]
    for degree in (1, 2, 3):
        gaps = [uncertainty_gap(er.kernel("cake", orientations=n, degree=degree)) for n in orders]
        found |= {
            f"gap of cake, degree {degree}, N = {n}": gap for n, gap in zip(orders[:3], gaps, strict=False)
        }
        axes.loglog(orders, [gap - 1 for gap in gaps], "o-", base=2, label=f"cake, degree {degree}")
    gaps = [uncertainty_gap(er.kernel("von_mises", orientations=n)) for n in orders]
    axes.plot(orders, [gap - 1 for gap in gaps], "s--", label="sliced von Mises")
    axes.set(yscale="log", xlabel="orientations", ylabel="uncertainty gap less 1")
    axes.set_xticks(orders, map(str, orders))
    return found | {"gap of cake, degree 0": uncertainty_gap(CAKES[0])}


def sliced_von_mises_against_cake(axes):
    def sliced(log_kappa):
        return profile(er.kernel("von_mises", orientations=N, kappa=math.exp(log_kappa)))

    found = {
        "gap of sliced von Mises, κ = 5": uncertainty_gap(er.kernel("von_mises", orientations=N, kappa=5))
    }
    for degree in (1, 2, 3):
        cake = profile(CAKES[degree])
        best = least(lambda log_kappa, cake=cake: distance(sliced(log_kappa), cake), 1, 4)
        found[f"least distance from degree {degree}"] = best.fun
        axes.plot(THETA, cake, f"C{degree - 1}", label=f"cake, degree {degree}")
        axes.plot(THETA, sliced(best.x), f"C{degree - 1}--", label=f"sliced, κ = {math.exp(best.x):.1f}")
    axes.set(xlim=(-1.6, 1.6), xlabel=ANGLE, ylabel="spectrum")
    starts = THETA + math.tau / N * torch.arange(N)[:, None]
    halves = (vonmises.cdf(starts + math.pi / N, 20) - vonmises.cdf(starts, 20)).sum(0)
    return found | {
        "sum over half cells, κ = 20: least": halves.min(),
        "sum over half cells: greatest": halves.max(),
    }


def spread_against_variance(axes):
    kernels = {f"B{degree}": cake for degree, cake in enumerate(CAKES)}
    kernels = {"least variance": on_circle(smoothness=0, signed=True), **kernels}
    variances = [variance(profile(kernel)) for kernel in kernels.values()]
    found = {f"kernel variance, {name}": value for name, value in zip(kernels, variances, strict=True)}
    axes.plot([0, 0.12], [0, 0.12], color="0.8")
    for about, style in ("wave", "o"), ("mean", "s"):
        spreads = [fibre_spread(kernel, 1.0, about) for kernel in kernels.values()]
        found |= {f"spread about the {about}, {name}": s for name, s in zip(kernels, spreads, strict=True)}
        axes.plot(variances, spreads, style, fillstyle="none", label=f"spread about the {about}")
    for name, x, y in zip(kernels, variances, spreads, strict=True):
        axes.annotate(name, (x, y), (5, -3) if name[0] == "B" else (-30, 8), textcoords="offset points")
    axes.set(xlabel="kernel variance, radians²", ylabel="spread along the fibre, radians²")
    return found


def smoothness_against_cauchy(axes):
    radii = 2 ** torch.linspace(-2, 1.5, 8).double()
    smooth = design_kernel(orientations=N, smoothness=0.1, sigma=None, window=None)
    found = {}
    for name, kernel in {"smooth optimum": smooth, "Cauchy wavelet": er.kernel("cauchy")}.items():
        variances = [variance(profile(kernel, radius)) for radius in radii]
        axes.loglog(radii, variances, "o-", label=name)
        found[f"angular variance at radius 0.5, {name}"] = variances[2]
        found[f"angular variance at radius 2, {name}"] = variances[6]
    axes.loglog(radii, variance(profile(smooth, 0.5)) * 0.5 / radii, "k:", label="∝ 1 / radius, as in SE(2)")
    axes.set(xlabel="radius, radians per sample", ylabel="angular variance, radians²")
    axes.minorticks_off()
    for axis, ticks in (axes.xaxis, [0.25, 0.5, 1, 2]), (axes.yaxis, [0.03, 0.1, 0.3]):
        axis.set_ticks(ticks, map(str, ticks))

    # Give the claim its best chance: design for scales too, and fit all four numbers of a Cauchy wavelet.
    waves = math.pi / 2 * 2 ** torch.linspace(-2, 2, 33).double()[:, None, None] * CIRCLE[::2]
    scales = er.group("scale_orientations", order=N, window=(0, 2))

    def misfit(x, target):
        cauchy = er.kernel("cauchy", scales=1, order=math.exp(x[0]), half_angle=x[1], wavelength=x[2])
        return 1 - float(torch.cosine_similarity(cauchy.fourier(waves).flatten(), target, 0)) ** 2

    for smoothness in (0, 0.01, 0.1, 1):
        target = design_kernel(scales, smoothness=smoothness).fourier(waves).flatten()
        best = minimize(misfit, [1, 1, 4], (target,), bounds=[(0, 4), (0.2, math.pi / 2), (2, 9)], tol=1e-5)
        found[f"with scales, distance from Cauchy at smoothness {smoothness}"] = best.fun**0.5
    return found


def cauchy_over_scale(axes):
    found, rigid = {}, er.group("subgroup", parent=er.group("sim2"), continuous_axes=[0, 1, 2])
    elements = torch.nn.functional.pad(THETA[:, None], (2, 1))
    for colour, order in enumerate((2, 4, 16, 64)):
        cauchy = er.kernel("cauchy", order=order, half_angle=math.pi / 4)

        def state(g, cauchy=cauchy):
            return cauchy.fourier(g[..., 3:].exp() * torch.stack([g[..., 2].sin(), g[..., 2].cos()], -1))

        psi = er.groups.slice_over(state, rigid, support=(-5, 4), tolerance=1e-6)(elements)
        psi = psi / (math.tau * psi.mean())
        best = least(lambda kappa, psi=psi: distance(von_mises(kappa), psi), 1, 300)
        found[f"least distance from von Mises, m = {order}"] = best.fun
        axes.plot(THETA, psi, f"C{colour}", label=f"m = {order}")
        axes.plot(THETA, von_mises(best.x), "k:", label="nearest von Mises" if order == 64 else None)
    axes.set(xlim=(-1, 1), xlabel=ANGLE, ylabel="integral over scale, of unit mass")
    return found


CLAIMS = {
    "wedge": ("The optimum is the B0 wedge", optimum_against_wedge),
    "minimisers": ("Gabor and von Mises minimise uncertainty", minimisers),
    "slices": ("Sliced von Mises resembles cake", sliced_von_mises_against_cake),
    "spread": ("Least spread along the fibre is least variance", spread_against_variance),
    "smoothness": ("Smoothness gives the SIM(2) coherent state", smoothness_against_cauchy),
    "scale": ("The SIM(2) state integrates to von Mises", cauchy_over_scale),
}
results = {}
Path("claims").mkdir(exist_ok=True)
for key, (claim, measure) in CLAIMS.items():
    figure = Figure(figsize=(6.4, 3.6))
    axes = figure.add_axes((0.12, 0.14, 0.85, 0.77), title=f"Claim: {claim}")
    results[key] = measure(axes)
    axes.legend(fontsize="small")
    figure.savefig(f"claims/{key}.png", dpi=100)
    print(claim)
    for quantity, value in results[key].items():
        print(f"  {quantity:<58}{value:8.4f}")
print("The Clifford uncertainty principle\n  not implemented")
