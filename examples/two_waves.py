"""Two waves of different speed, described by each basis with four numbers: `python examples/two_waves.py --full`.

Every basis gets the same snapshots, and the model `opinf` with its defaults. Without `--full` the problem is
smaller, and NIF and the autoencoders get only a few steps of training, so their errors say little.
"""

import argparse
import time

import numpy as np

import equirom as er
from equirom.roms.stepping import BlowUpError

SIZE = 4  # Amplitudes plus pose coordinates.


def waves(x, times):
    """Return a bell that runs to the right, and a lopsided wave that runs more slowly to the left."""
    first, second = (
        2 * np.pi * (x - start - speed * times[:, None]) for start, speed in ((0.2, 0.7), (0.7, -0.43))
    )
    return np.exp(8 * (np.cos(first) - 1)) + (0.3 + 2 * np.sin(second)) * np.exp(12 * (np.cos(second) - 1))


def bases(full):
    """Return the unfitted bases by their labels."""
    nif, network = ({}, {"steps": 3000}) if full else ({"width": 6, "steps": 10}, {"width": 4, "steps": 5})
    return {
        "POD": er.basis("pod", ranks=SIZE),
        "Linear autoencoder": er.basis("autoencoder", ranks=SIZE, linear=True),
        "NIF, last layer": er.basis("nif", ranks=SIZE, last_layer=True),
        "NIF, full": er.basis("nif", ranks=SIZE, **nif),
        "Convolutional autoencoder": er.basis("autoencoder", ranks=SIZE, **network),
        "Latent Fourier analysis": er.basis("latent_fourier", ranks=SIZE, **network),
        "One global frame": er.basis("neural", "translation", ranks=[SIZE - 1]),
        "Steerable neural field": er.basis("neural", "translation", ranks=[1, 1]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--full", action="store_true", help="train every basis fully, which takes minutes")
    full = parser.parse_known_args()[0].full
    points, count = (64, 81) if full else (32, 13)
    x, trained = np.arange(points) / points, np.linspace(0, 1, count)
    between, beyond, grid = (trained[1:] + trained[:-1]) / 2, trained[1:] + 1, er.Grid(x, periodic=True)

    def error(found, times):
        return f"{np.linalg.norm(found.numpy() - waves(x, times)) / np.linalg.norm(waves(x, times)):.1e}"

    def encoded(rom, times):
        return error(rom.decode(rom.encode(er.Snapshots(waves(x, times), grid, times))), times)

    def forecast(rom, times):
        try:
            return error(rom.predict(times), times)
        except BlowUpError:
            return "blows up"

    print("| Basis | Encoded inside | Encoded beyond | Forecast inside | Forecast beyond | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for label, basis in bases(full).items():
        start = time.process_time()
        rom = er.model("opinf", basis).fit(er.Snapshots(waves(x, trained), grid, trained))
        seconds = time.process_time() - start
        assert rom.state.size == SIZE
        scores = [score(rom, times) for score in (encoded, forecast) for times in (between, beyond)]
        print(f"| {label} | {' | '.join(scores)} | {seconds:.1f} |", flush=True)
    if not full:
        print(
            "This was a quick run, in which NIF and the autoencoders barely train. Add --full to compare them."
        )


if __name__ == "__main__":
    main()
