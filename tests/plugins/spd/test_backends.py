"""The GPU backends, tested with the CPU emulation of the GPU's thread code."""

from types import SimpleNamespace

import numpy as np
import pytest

from platewise_plugins import spd
from platewise_plugins.spd import backends


def test_gpu_kernels_receive_only_managed_memory(monkeypatch, random_spd):
    emulator, blocks = backends.load_cpu_runners()["emulated-cuda"], []

    def allocate_bytes(size):
        blocks.append(np.empty(size, np.uint8))
        return blocks[-1]

    def add_address_check(kernel):
        def run_kernel(job):
            addresses = [job[name][0] for name in "ab" if name in job] + job.get("channels", [])
            names = ("matrices", "values", "workspace", "runs", "run_offsets", "covariances")
            for address in addresses + [job[name] for name in names if name in job]:
                assert any(0 <= address - block.ctypes.data < block.size for block in blocks)
            kernel(job)

        return run_kernel

    stream = SimpleNamespace(
        workspace_bytes=emulator.workspace_bytes,
        matrices=add_address_check(emulator.matrices),
        covariances=add_address_check(emulator.covariances),
        wait=int,
    )
    cuda = SimpleNamespace(Stream=lambda *_: stream, managed_bytes=allocate_bytes)
    monkeypatch.setattr(backends, "load_cuda_module", lambda: cuda)
    monkeypatch.setattr(backends, "gpu_count", lambda: 1)
    matrices, images = random_spd(3, 4), np.random.default_rng(0).random((2, 3, 8, 9))
    for compute in (
        lambda: spd.stein_divergence(matrices[:, None], matrices[::-1]),
        lambda: spd.eigh(matrices.mT)[0],
        lambda: spd.patch_covariances(images[..., ::-1], size=4),
        lambda: spd.object_covariances(images[0], (images[1, 0] > 0.5) + 1, derivatives=True),
    ):
        expected = compute()
        with spd.running_on("cuda"):
            assert compute() == pytest.approx(expected, abs=1e-12)
    assert blocks


@pytest.mark.parametrize("has_driver", [False, True])
def test_unusable_gpu_is_logged_only_if_a_driver_exists(monkeypatch, tmp_path, caplog, has_driver):
    def count_devices():
        raise RuntimeError("CUDA: the driver is too old")

    monkeypatch.setattr(backends, "load_cuda_module", lambda: SimpleNamespace(device_count=count_devices))
    monkeypatch.setattr(backends, "NVIDIA_DRIVER", tmp_path if has_driver else tmp_path / "absent")
    assert backends.gpu_count.__wrapped__() == 0
    assert ("too old" in caplog.text) == has_driver
