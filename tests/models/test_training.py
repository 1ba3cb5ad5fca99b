import numpy as np
import pytest
import torch
from torch import nn

import platewise
from platewise.models import (
    Phase,
    TrainingSettings,
    deal_folds,
    held_out_wells,
    load_weights,
    train_network,
    weights_of,
)
from platewise.models.workspace import lock_workspace


def build_network():
    critic = nn.Sequential(nn.Flatten(), nn.Linear(72, 1))
    body = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.Conv2d(4, 2, 1)
    )
    return nn.ModuleDict({"body": body, "critic": critic})


def draw_batch(rng, count):
    images = rng.normal(size=(count, 2, 6, 6)).astype(np.float32)
    return {"images": images, "targets": images[:, ::-1] * 0.5}


def compute_body_loss(network, batch):
    batch["outputs"] = (outputs := network["body"](batch["images"])).detach()
    return {"error": (outputs - batch["targets"]).square().mean()}


def compute_critic_loss(network, batch):
    return {"critic": (network["critic"](batch["outputs"]) - 1).square().mean()}


PHASES = [
    Phase(compute_body_loss, lambda network: network["body"].parameters()),
    Phase(
        compute_critic_loss,
        lambda network: network["critic"].parameters(),
        torch.optim.RMSprop,
        relative_rate=0.1,
    ),
]


def train_weights(*, draw=draw_batch, losses=PHASES, workspace=None, average=0.9, **settings):
    training_settings = TrainingSettings(**{"steps": 20, "batch_size": 4, "learning_rate": 0.03, **settings})
    validation = [draw_batch(np.random.default_rng(9), 8)]
    network, history = train_network(
        build_network,
        losses,
        draw=draw,
        validation=validation,
        settings=training_settings,
        workspace=workspace,
        average=average,
        convolutional=True,
    )
    return weights_of(network), history


def has_equal_weights(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first)


def make_failing_draw(count):
    calls = []

    def draw_or_interrupt(rng, size):
        calls.append(size)
        if len(calls) > count:
            raise KeyboardInterrupt
        return draw_batch(rng, size)

    return draw_or_interrupt


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_both_phases_reduce_their_losses(precision):
    _, history = train_weights(steps=80, precision=precision)
    assert history["step"] == list(range(0, 81, 8))
    assert history["error"][-1] < 0.1 * history["error"][0]
    assert history["critic"][-1] < history["critic"][0]


def test_seed_determines_weights_and_global_rng_is_unchanged():
    before = torch.get_rng_state()
    assert has_equal_weights(train_weights()[0], train_weights()[0])
    assert not has_equal_weights(train_weights()[0], train_weights(seed=1)[0])
    assert torch.equal(before, torch.get_rng_state())


def test_phase_updates_only_its_parameters():
    short, _ = train_weights(losses=PHASES[:1], steps=1, average=None)
    long, _ = train_weights(losses=PHASES[:1], average=None)
    assert np.array_equal(short["network.critic.1.weight"], long["network.critic.1.weight"])
    assert not np.array_equal(short["network.body.0.weight"], long["network.body.0.weight"])


def test_interrupted_training_resumes_exactly(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_weights(draw=make_failing_draw(13), workspace=tmp_path, checkpoint_seconds=0)
    resumed, history = train_weights(
        draw=make_failing_draw(12), workspace=tmp_path
    )  # too few draws to restart from step 0
    expected, expected_history = train_weights()
    assert has_equal_weights(resumed, expected)
    assert history == expected_history


def test_ignores_mismatched_or_corrupt_checkpoint(tmp_path):
    def draw_darker_batch(rng, count):
        return {key: value / 2 for key, value in draw_batch(rng, count).items()}

    expected, _ = train_weights(workspace=tmp_path)
    (checkpoint,) = tmp_path.iterdir()
    assert has_equal_weights(
        train_weights(workspace=tmp_path, learning_rate=0.01)[0], train_weights(learning_rate=0.01)[0]
    )
    assert has_equal_weights(
        train_weights(workspace=tmp_path, draw=draw_darker_batch)[0], train_weights(draw=draw_darker_batch)[0]
    )
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert has_equal_weights(train_weights(workspace=tmp_path)[0], expected)


def test_gradient_accumulation_equals_one_large_batch():
    def train_linear_weights(**settings):
        network, _ = train_network(
            lambda: nn.Linear(3, 1),
            [Phase(lambda net, x: {"loss": net(x).square().mean()}, optimiser=torch.optim.SGD, clip=None)],
            draw=lambda rng, count: rng.normal(size=(count, 3)).astype(np.float32),
            validation=[],
            settings=TrainingSettings(steps=5, learning_rate=0.1, **settings),
        )
        return weights_of(network)["network.weight"]

    np.testing.assert_allclose(
        train_linear_weights(batch_size=2, accumulation=4), train_linear_weights(batch_size=8), rtol=1e-4
    )


def test_divergence_raises_input_error():
    with pytest.raises(platewise.InputError, match="diverged at step 1"):
        train_weights(losses=lambda network, batch: {"loss": compute_body_loss(network, batch)["error"] / 0})


def test_rejects_weights_of_another_shape():
    arrays = weights_of(nn.Linear(2, 3), "head")
    assert has_equal_weights(weights_of(load_weights(nn.Linear(2, 3), arrays, "head"), "head"), arrays)
    with pytest.raises(
        platewise.InputError, match=r"weight is \(3, 2\) in the stored weights and \(4, 2\) in"
    ):
        load_weights(nn.Linear(2, 4), arrays, "head")


def test_held_out_wells_depend_only_on_names():
    wells = [(plate, f"A{n:02}") for plate in "pq" for n in range(1, 11)]
    held_out = held_out_wells(wells, TrainingSettings())
    assert len(held_out) == 4
    assert held_out == held_out_wells(wells[::-1] * 2, TrainingSettings(seed=5))
    assert held_out_wells(wells, TrainingSettings(holdout_wells=("a1",))) == {("p", "A01"), ("q", "A01")}
    assert [len(held_out_wells(wells[:n], TrainingSettings())) for n in (1, 2)] == [0, 1]
    assert not held_out_wells(wells, TrainingSettings(holdout=0))
    for names, message in ((("B01",), "includes B01"), (("A01",), "every well")):
        with pytest.raises(platewise.SettingError, match=message):
            held_out_wells(wells[:1], TrainingSettings(holdout_wells=names))


def test_folds_are_grouped_by_well_and_stratified_by_class():
    wells = np.random.default_rng(0).permutation(np.arange(36) // 3)
    folds = deal_folds(wells, wells < 4, 4, np.random.default_rng(1))
    assert len({*zip(wells, folds, strict=True)}) == 12
    assert np.bincount(folds[wells < 4]).tolist() == [3] * 4 and np.bincount(folds).tolist() == [9] * 4


def test_workspace_persists_only_after_failure_with_files(tmp_path):
    with pytest.raises(ZeroDivisionError), lock_workspace(tmp_path / "model"):
        raise ZeroDivisionError
    assert not (tmp_path / "model").exists()
    with pytest.raises(ZeroDivisionError), lock_workspace(tmp_path / "model") as directory:
        (directory / "checkpoint").touch()
        (directory / "scratch-stale").mkdir()
        raise ZeroDivisionError
    with lock_workspace(tmp_path / "model") as directory:
        assert {path.name for path in directory.iterdir()} == {"checkpoint", "lock"}
        with (
            pytest.raises(platewise.SettingError, match="Another training"),
            lock_workspace(tmp_path / "model"),
        ):
            pass
    assert not directory.exists()
