"""Transformation of the latents to their independent components.

The critic finds this rotation only after many thousands of steps, because the other losses are nearly
invariant to it. Independent component analysis finds it directly, without labels, and does not change any
reconstruction.
"""

import warnings

import numpy as np
import torch
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from .vae import Vae

MIN_UNMIXED_STD = 0.5
"""A latent with a lower standard deviation over the cells is mostly noise, and is not transformed."""


@torch.no_grad()
def unmix_latents(vae: Vae, codes: np.ndarray) -> None:
    """Fit ICA to `codes`, and apply it in place to the encoder's last layer and the decoder's first."""
    active = np.flatnonzero(codes.std(axis=0) > MIN_UNMIXED_STD)
    if len(active) < 2 or len(codes) < 10 * len(active):
        return
    centered = codes[:, active].astype(np.float64) - codes[:, active].mean(axis=0)
    variances, eigenvectors = np.linalg.eigh(np.cov(centered.T))
    # ZCA whitening changes the latents least, so latents that are already independent are preserved.
    whitening = eigenvectors / np.sqrt(np.maximum(variances, 0.01)) @ eigenvectors.T
    ica = FastICA(whiten=False, fun="exp", w_init=np.eye(len(active)), max_iter=500)
    # ICA does not converge on Gaussian latents, for which all rotations are equivalent.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ica.fit(centered @ whitening)
    matrix = np.eye(vae.latent_count)
    matrix[np.ix_(active, active)] = ica.components_ @ whitening

    posterior, decoder_input = vae.posterior_layer, vae.decoder_input_layer
    unmixing = torch.tensor(matrix).to(posterior.weight)
    # The log-variance of a new latent is the weighted mean of its inputs' log-variances, plus the log gain.
    gains = unmixing.square().sum(1)
    transform = torch.block_diag(unmixing, unmixing.square() / gains[:, None])  # type: ignore[no-untyped-call]
    posterior.weight.copy_(transform @ posterior.weight)
    posterior.bias.copy_(transform @ posterior.bias + torch.cat([torch.zeros_like(gains), gains.log()]))
    vae.encoder.centre.copy_(unmixing @ vae.encoder.centre)
    decoder_input.weight.copy_(decoder_input.weight @ unmixing.inverse())
