"""The optimizer for local networks, which must converge in minutes."""

from typing import override

import torch
from torch import Tensor

MOMENTUM, VARIANCE_DECAY = 0.9, 0.99


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum for convolution kernels (Jordan et al. 2024), and Adam for other parameters.

    ``torch.optim.Muon`` accepts neither convolution kernels nor biases. The two kinds of update have about
    the same magnitude.
    """

    def __init__(self, parameters: list[torch.nn.Parameter], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    @override
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            gradient, state = parameter.grad, self.state[parameter]
            if not state:
                state |= {"mean": torch.zeros_like(parameter), "step": torch.zeros(())}
                state |= {} if parameter.ndim == 4 else {"square": torch.zeros_like(parameter)}
            step_count = float(state["step"].add_(1))
            state["mean"].lerp_(gradient, 1 - MOMENTUM)
            if parameter.ndim == 4:
                nesterov = gradient.lerp(state["mean"], MOMENTUM).movedim(1, -1)
                update = _orthogonalize_matrix(nesterov.flatten(1)).reshape(nesterov.shape).movedim(-1, 1)
            else:
                state["square"].lerp_(gradient.square(), 1 - VARIANCE_DECAY)
                second_moment = state["square"] / (1 - VARIANCE_DECAY**step_count)
                update = state["mean"] / (1 - MOMENTUM**step_count) / (second_moment.sqrt() + 1e-8)
            parameter.sub_(update, alpha=group["lr"])


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move the singular values near 1 by Newton-Schulz iteration, then scale the entries to about 0.2."""
    has_bfloat16 = matrix.is_cuda or torch.cpu.get_capabilities().get("avx512_bf16", False)
    x: Tensor = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bfloat16 else torch.float32)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    scale: float = 0.2 * max(matrix.shape) ** 0.5
    return x.float() * scale
