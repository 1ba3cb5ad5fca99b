import numpy as np
import polars as pl
import pytest
import torch

import platewise
from platewise.testing import DMSO, Phenotype, Treatment, simulate_plate
from platewise_plugins.autoencoder.clusters import find_clusters
from platewise_plugins.autoencoder.network import AutoencoderNetwork, ShapeAttention, compute_signal_fraction


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    bright = Treatment("Bright", Phenotype(mito=3), control="positive")
    layout = {"A01": DMSO, "A02": DMSO, "A03": bright, "A04": bright}
    return simulate_plate(tmp_path_factory.mktemp("plate") / "p.zarr", layout=layout, sites=1, size=224)


def train_model(plate, out, **settings):
    defaults = {"steps": 30, "batch_size": 8, "channels": "Mito", "landmarks": 60, "cache": plate.path.parent}
    return platewise.train("autoencoder", plate.path, out=out, settings=defaults | settings)


@pytest.mark.parametrize("variant", ["ae", "vae", "ddpm"])
def test_each_variant_improves_held_out_reconstruction(plate, tmp_path, variant):
    history = train_model(plate, tmp_path, variant=variant, landmarks=20).trained.validation["history"]
    assert history["ssim"][-1] > history["ssim"][0] + 0.1 and history["mae"][-1] < history["mae"][0]


def test_embeddings_are_unit_vectors_and_wells_have_cluster_fractions(plate, tmp_path, monkeypatch):
    # After so few steps, HDBSCAN's cluster count depends on rounding errors.
    def assign_three_clusters(embeddings, **options):
        return find_clusters(embeddings, **options)[0], np.arange(len(embeddings)) % 3

    monkeypatch.setattr("platewise_plugins.autoencoder.training.find_clusters", assign_three_clusters)
    model = train_model(plate, tmp_path / "model").folder
    cells = pl.read_parquet(platewise.apply(model, plate.path, out=tmp_path)).filter("Metadata_QC_Used")
    embeddings, clusters = cells.select(r"^Cells_Autoencoder_\d+$"), "^Cells_Autoencoder_Cluster_.*$"
    assert embeddings.width == 256
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)
    assert cells.select(clusters).sum_horizontal().unique().to_list() == [1]
    fractions = pl.read_parquet(tmp_path / "wells.parquet").select(clusters).to_numpy()
    expected = (
        cells.group_by("Metadata_Well", maintain_order=True).agg(pl.col(clusters).mean())[:, 1:].to_numpy()
    )
    np.testing.assert_allclose(fractions, expected, atol=1e-6)
    assert fractions.shape[1] > 2 and np.ptp(fractions, axis=0).any()

    text = platewise.explain(model, plate.path, out=tmp_path, platemap=plate.platemap).read_text()
    assert "Cluster 0:" in text and "Percent of cells, by Control" in text


def test_attention_ignores_background_tokens():
    attention, tokens, masks = ShapeAttention(8).eval(), torch.randn(2, 16, 8), torch.zeros(2, 1, 32, 32)
    masks[0, :, 8:24, 8:24] = 1
    changed = tokens.clone()
    changed[:, 0] += 5
    with torch.no_grad():
        before, after = (attention(values, masks)[0] for values in (tokens, changed))
    torch.testing.assert_close(before[0, 1:], after[0, 1:])
    assert before[1].isfinite().all()


def test_paper_size_reconstructs_128_pixel_crops():
    images = torch.rand(2, 1, 128, 128)
    assert (
        AutoencoderNetwork("paper", 1, "attention").reconstruct_images(images, images)[0].shape
        == images.shape
    )


def test_noise_follows_the_cosine_schedule():
    assert compute_signal_fraction(torch.tensor([0, 500, 1000])).tolist() == pytest.approx(
        [1, 0.494, 0], abs=1e-3
    )


def test_clusters_use_cosine_distance_and_are_sorted_by_size():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 40, 30])
    embeddings = (np.eye(8)[truth] + rng.normal(0, 0.05, (130, 8))) * rng.uniform(0.1, 10, (130, 1))
    np.testing.assert_array_equal(find_clusters(embeddings, min_fraction=0.22, seed=0)[1][60:], truth[60:])
    assert set(find_clusters(np.ones((30, 8)), min_fraction=0.02, seed=0)[1]) == {-1}
