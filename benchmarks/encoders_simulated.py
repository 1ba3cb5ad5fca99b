"""Test whether MorphoGenie assigns a separate latent to size, brightness and texture, by VAE variant.

    python benchmarks/encoders_simulated.py DIRECTORY [KEY=VALUE ...]

The simulated plate and the models are written to DIRECTORY. Existing models are not retrained.
"""

import logging
import sys
from itertools import product
from pathlib import Path

import numpy as np
from common import print_table
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

import platewise
from platewise.models import CellApplySettings, Inputs, find_frames, load_model
from platewise.plates import PlateWriter, format_well
from platewise_plugins.morphogenie.genie import TrainedNetworks
from platewise_plugins.morphogenie.interpretation import (
    average_by_category,
    compute_disentanglement_score,
    compute_heat_map,
)
from platewise_plugins.morphogenie.names import CATEGORIES
from platewise_plugins.morphogenie.search import MIN_ACTIVE_STD

FACTORS = ("size", "brightness", "texture")
PITCH, GRID_SIDE = 56, 12
SETTINGS = {"correctors": (), "checks": ()}


def simulate_factor_plate(path: Path, *, wells: int, seed: int) -> dict[str, np.ndarray]:
    """Write a grid of textured ellipses for each well. Return each well's (rows, columns, factors) array.

    Size is the radius, and texture is the grain size at a fixed contrast. Grain positions, orientation and
    elongation are nuisance factors. The DNA channel is uniform, and is used only for segmentation.
    """
    rng, writer, truth = np.random.default_rng(seed), PlateWriter(path, ("DNA", "Stain"), bit_depth=16), {}
    y, x = np.indices((PITCH, PITCH)) - (PITCH - 1) / 2
    for index in range(wells):
        well = format_well(index // 12 + 1, index % 12 + 1)
        truth[well] = rng.random((GRID_SIDE, GRID_SIDE, 3))
        tiles = np.zeros((2, GRID_SIDE, PITCH, GRID_SIDE, PITCH))
        for row, column in np.ndindex(GRID_SIDE, GRID_SIDE):
            size, brightness, texture = truth[well][row, column]
            angle, stretch = rng.uniform(0, np.pi), rng.uniform(1, 1.1)
            major, minor = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
            mask = np.hypot(major / stretch, minor * stretch) < 13 + 9 * size
            grains = gaussian_filter(rng.normal(size=mask.shape), 0.7 * 4**texture)
            grains = (grains - grains[mask].mean()) / grains[mask].std()
            stain = (0.1 + 0.4 * brightness) * np.exp(0.3 * grains)
            tiles[:, row, :, column] = gaussian_filter(0.4 * mask, 0.7), stain * mask
        planes = tiles.reshape(2, GRID_SIDE * PITCH, -1) * 30_000 + rng.normal(
            500, 50, (2, *[GRID_SIDE * PITCH] * 2)
        )
        writer.write_frame(well, 1, 0, planes.clip(1, 65535).astype(np.uint16))
        writer.write_image(well, 1, planes.shape[1:])
        writer.write_well(well, [1])
    writer.write_plate(truth)
    return truth


def crop_test_cells(directory: Path, model: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the crops and factors of a plate that no model is trained on."""
    truth = simulate_factor_plate(directory / "test.zarr", wells=6, seed=101)
    trained, crop_settings, images, factors = (
        load_model(model).trained,
        CellApplySettings(levels="model"),
        [],
        [],
    )
    inputs = Inputs((directory / "test.zarr",), platewise.load_recipe(None, SETTINGS))
    for source in find_frames(inputs, segmented=True):
        frame = source.read()
        images += [
            batch for batch, _ in crop_settings.cut(trained, frame, crop_settings.choose_levels(trained, []))
        ]
        rows, columns = (frame.objects("Nuclei").centroids // PITCH).astype(int).T
        factors.append(truth[source.site.well][rows, columns])
    return np.vstack(images), np.vstack(factors)


def main(directory: Path, overrides: dict[str, str]) -> None:
    if not (directory / "train.zarr").exists():
        simulate_factor_plate(directory / "train.zarr", wells=24, seed=100)
    rows, cells, names = [], None, list(CATEGORIES)
    for seed, variant in product(range(3), ("factor-vae", "vae")):
        model = directory / f"{variant}-{seed}"
        settings = {"variant": variant, "seed": seed, "channels": "Stain", "compartment": "Nuclei"}
        settings |= {"cache": directory / "crops", **SETTINGS, **overrides}
        settings |= {"gan_steps": 0} if variant == "vae" else {}
        if not (model / "model.json").exists():
            platewise.train("morphogenie", directory / "train.zarr", out=model, settings=settings)
        images, factors = cells = cells or crop_test_cells(directory, model)
        saved = load_model(model)
        networks = TrainedNetworks.from_arrays(saved.model, 1, saved.trained.arrays, "auto")
        latents = networks.encode(images)
        # An inactive latent has no effect on the image, so its correlations are ignored.
        correlations = np.abs(spearmanr(factors, latents)[0][:3, 3:]) * (latents.std(axis=0) > MIN_ACTIVE_STD)
        best_latents = correlations.argmax(axis=1)
        matches = [
            f"{latent}: {correlations[factor, latent]:.2f}" for factor, latent in enumerate(best_latents)
        ]
        cross_talk = np.where(np.eye(3), 0, correlations[:, best_latents]).max()
        score = compute_disentanglement_score(
            compute_heat_map(TrainedNetworks(networks.vae, None), latents[:5])
        )
        categories = None
        if networks.generator:
            categories = ", ".join(
                names[n]
                for n in average_by_category(compute_heat_map(networks, latents[:20]))[best_latents].argmax(
                    axis=1
                )
            )
        rows.append([variant, seed, *matches, cross_talk, score, categories])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = [
        "Variant",
        "Seed",
        *map(str.title, FACTORS),
        "Cross-talk",
        "Decoder's score",
        "GAN's categories",
    ]
    print_table(header, sorted(rows), title="Each factor's best latent, and its Spearman correlation")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("platewise").setLevel(logging.INFO)
    main(Path(sys.argv[1]), dict(argument.split("=", 1) for argument in sys.argv[2:]))
