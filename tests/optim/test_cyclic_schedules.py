import pytest
from helpers import assert_same_run

import mltoolkit as mt

STEPS_PER_EPOCH = 7
EPOCH_COUNT = 12
ONE_CYCLE = {"max_lr": 1.0, "total_steps": STEPS_PER_EPOCH * EPOCH_COUNT, "cycle_momentum": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "torch_name", "kwargs"),
    [
        (mt.OneCycle(), "OneCycleLR", ONE_CYCLE),
        (
            mt.OneCycle(warmup_fraction=0.5, initial=0.1, final=0.01),
            "OneCycleLR",
            ONE_CYCLE | {"pct_start": 0.5, "div_factor": 10, "final_div_factor": 10},
        ),
        (mt.WarmRestarts(), "CosineAnnealingWarmRestarts", {"T_0": 70}),
        (mt.WarmRestarts(1, 2, 0.1), "CosineAnnealingWarmRestarts", {"T_0": 7, "T_mult": 2, "eta_min": 0.1}),
    ],
)
def test_schedule_matches_pytorch(schedule, torch_name, kwargs):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    reference = getattr(torch.optim.lr_scheduler, torch_name)(optimizer, **kwargs)
    schedule = schedule.with_total_epochs(EPOCH_COUNT)
    for step in range(STEPS_PER_EPOCH * EPOCH_COUNT):
        expected = reference.get_last_lr()[0]
        assert schedule.get_lr_multiplier(step, STEPS_PER_EPOCH) == pytest.approx(expected, abs=1e-12)
        optimizer.step()
        reference.step()


def test_one_cycle_stays_at_final_after_its_last_step():
    assert mt.OneCycle(2, final=0.01).get_lr_multiplier(100, 5) == pytest.approx(0.01)


@pytest.mark.parametrize("schedule", [mt.OneCycle(), mt.WarmRestarts(1, 2, warmup=0.5)], ids=repr)
def test_resumed_run_continues_the_schedule(iris, schedule, tmp_path):
    stopped = mt.train(mt.mlp(4), iris, schedule=schedule, epochs=6, callbacks=[lambda row: row["epoch"] == 2])
    assert stopped.epochs == 2
    stopped.save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), iris, epochs=6)
    assert_same_run(resumed, mt.train(mt.mlp(4), iris, schedule=schedule, epochs=6))
