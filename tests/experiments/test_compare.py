import signal

import numpy as np
import pandas as pd
import pytest
from cases import OPTIMIZERS
from helpers import LogCosh, NormalizedSGD, Scale, assert_same_run

import mltoolkit as mt

MLP_WITH_DROPOUT_AND_NORM = mt.mlp(8, 6, dropout=0.2, batch_norm=True)


def assert_stacked_equals_unstacked(model, data, **settings):
    settings = {"epochs": 4, "dtype": "float64"} | settings
    result = mt.compare(model, data, lr=[0.003, 0.02], seeds=2, **settings)
    assert len(result) == 4
    for index, (lr, seed) in enumerate(zip(result.runs["lr"], result.runs["seed"], strict=True)):
        expected = mt.train(model, data, lr=lr, seed=seed, **settings)
        assert_same_run(result[index], expected, 1e-9)


@pytest.mark.parametrize(("name", "keywords"), OPTIMIZERS, ids=str)
def test_stacked_run_equals_unstacked_run_with_every_optimizer(boston, name, keywords):
    assert_stacked_equals_unstacked(mt.mlp(8, dropout=0.1), boston, optimizer=getattr(mt, name)(**keywords))


@pytest.mark.parametrize(
    "settings",
    [
        {"clip": 0.3, "schedule": mt.CosineDecay(warmup=1)},
        {"patience": 1, "epochs": 12},
        {"train_last": 2},
        {"train_last": 1, "unfreeze_at": 2},
        {"train_only": ["dense1.bias", "dense3"]},
        {"train_only": {"dense2": 0.5}},
        {"loss": mt.BerHu()},
        {"batch_size": 327},
        {"skip": mt.SkipUpdates(rate=0.5)},
        {"loss": LogCosh()},
        {"optimizer": NormalizedSGD()},
    ],
    ids=str,
)
@pytest.mark.parametrize("pretrained", [False, True])
def test_stacked_run_equals_unstacked_run(boston, settings, pretrained):
    model = MLP_WITH_DROPOUT_AND_NORM
    if pretrained:
        model = mt.train(model, boston, epochs=2).model
    assert_stacked_equals_unstacked(model, boston, **{"optimizer": mt.SGD(momentum=0.5)} | settings)


def test_custom_layers_and_subclasses_are_never_stacked(iris):
    class CenteredReLU(mt.ReLU):
        def forward(self, x):
            return super().forward(x - x.mean())

    assert_stacked_equals_unstacked(mt.Sequential(Scale(), mt.Dense()), iris)
    assert_stacked_equals_unstacked(mt.mlp(4, activation=CenteredReLU()), iris)


def test_stacked_runs_share_one_backward_pass(iris):
    shapes = set()

    class ShapeRecorder(mt.ReLU):
        stackable = True

        def input_grad(self, dy):
            shapes.add(dy.shape[:-2])
            return super().input_grad(dy)

    mt.compare(mt.mlp(4, activation=ShapeRecorder()), iris, lr=[0.01, 0.02, 0.03, 0.04, 0.05], seeds=2, epochs=1)
    assert shapes == {(10,)}


def test_lr_is_selected_on_validation_data_and_reported_on_test_data(boston):
    result = mt.compare(mt.mlp(8), boston, optimizer=[mt.SGD(), mt.Adam()], seeds=3, epochs=10)
    runs = result.runs
    summary = result.summary.set_index("variant")
    assert len(runs) == 42  # 2 variants, 3 seeds, and 5 rates extended once by 2
    assert list(summary.index) == ["SGD", "Adam"]
    assert set(runs.loc[runs["variant"] == "SGD", "lr"]) > {0.001, 0.003, 0.01, 0.03, 0.1}
    for variant, variant_runs in runs.groupby("variant"):
        lr = variant_runs.groupby("lr")["val_mae"].mean().idxmin()
        scores = [result[index].evaluate()["mae"] for index in variant_runs.index[variant_runs["lr"] == lr]]
        expected = [lr, np.mean(scores), np.std(scores, ddof=1)]
        assert summary.loc[variant, ["lr", "test_mae", "test_mae_std"]].tolist() == pytest.approx(expected)
    assert type(result.best.settings.optimizer).__name__ == summary["val_mae"].idxmin()
    repeated = mt.compare(mt.mlp(8), boston, optimizer=[mt.SGD(), mt.Adam()], seeds=3, epochs=10)
    pd.testing.assert_frame_equal(runs, repeated.runs, check_exact=True)


def test_steps_to_target(boston):
    result = mt.compare(mt.mlp(8), boston, lr=[1e-6, 0.01], seeds=1, target=4.0, epochs=20)
    history = result[1].history
    assert np.isnan(result.runs["steps_to_target"][0])
    assert result.runs["steps_to_target"][1] == history.loc[history["val_mae"] <= 4, "step"].min()


def test_diverged_run_is_counted_and_does_not_affect_other_runs(boston):
    settings = {"optimizer": mt.SGD(), "seeds": 2, "epochs": 5}
    result = mt.compare(mt.mlp(8), boston, lr=[0.01, 50], **settings)
    stable_result = mt.compare(mt.mlp(8), boston, lr=[0.01, 0.02], **settings)
    assert result.summary[["lr", "diverged"]].iloc[0].tolist() == [0.01, 2]
    assert_same_run(result[0], stable_result[0])
    assert "diverged in 2 of 4 runs" in repr(result)
    assert "diverged" not in repr(stable_result)


def test_notes_report_lr_at_grid_boundary_and_insignificant_differences(boston):
    result = mt.compare(mt.mlp(8), boston, lr=[1e-5, 1e-4], seeds=2, epochs=2, optimizer=[mt.Adam(), mt.AdamW()])
    assert "Try higher ones" in repr(result)
    assert "may be luck" in repr(result)
    conclusive_result = mt.compare(mt.mlp(8), boston, optimizer=mt.SGD(), lr=[1e-6, 0.02, 9], seeds=3, epochs=[1, 40])
    assert "edge" not in repr(conclusive_result)
    assert "may be luck" not in repr(conclusive_result)


def test_any_setting_and_the_model_can_vary(iris):
    result = mt.compare(
        [mt.mlp(4), mt.mlp(4, 4)], iris, train_last=[1, None], batch_size=[8], lr=0.01, seeds=1, epochs=1
    )
    assert result.summary[["model", "train_last"]].to_numpy().tolist() == [
        ["mlp(4)", "1"], ["mlp(4)", "all"], ["mlp(4, 4)", "1"], ["mlp(4, 4)", "all"],
    ]  # fmt: skip
    records = []
    result = mt.compare({"small": mt.mlp(2)}, iris, callbacks=[[], [records.append]], lr=0.01, seeds=1, epochs=2)
    assert len(result.summary) == 2
    assert len(records) == 2


def test_baselines_match_closed_forms(boston, iris):
    table = mt.compare(mt.mlp(), boston, lr=0.01, seeds=1, epochs=1).baselines
    x_train = np.c_[boston.train.x, np.ones(len(boston.train))]
    x_test = np.c_[boston.test.x, np.ones(len(boston.test))]
    coefficients = np.linalg.lstsq(x_train, boston.train.y)[0]
    least_squares_mae = abs(x_test @ coefficients - boston.test.y).mean()
    constant_mae = abs(boston.test.y - boston.train.y.mean()).mean()
    assert table["test_mae"].tolist() == pytest.approx([constant_mae, least_squares_mae], rel=0.01)
    majority, linear = mt.compare(mt.mlp(), iris, lr=0.01, seeds=1, epochs=1).baselines["test_accuracy"]
    assert majority == pytest.approx(1 / 3)
    assert linear > 0.9


@pytest.mark.parametrize("interrupt_epoch", [1, 7])
def test_one_interrupt_stops_the_entire_comparison(iris, interrupt_epoch):
    records = []

    def raise_sigint(record):
        records.append(record)
        if len(records) == interrupt_epoch:
            signal.raise_signal(signal.SIGINT)

    result = mt.compare(mt.mlp(), iris, lr=0.01, seeds=9, epochs=3, callbacks=[raise_sigint])
    assert result.runs["status"].tolist() == ["finished"] * (interrupt_epoch // 3) + ["interrupted"]
    assert result.interrupted
    assert "Interrupted" in repr(result)
    assert result.figure().axes
    assert result.winner is None
    assert "mean of" not in repr(result)
    assert result.summary[["seeds", "epochs_done"]].iloc[0].tolist() == {1: [1, 1], 7: [2, 3]}[interrupt_epoch]
    assert len(result.figure().axes[0].lines[0].get_xdata()) == min(interrupt_epoch, 3)


def test_invalid_arguments_raise_before_training(iris):
    records = []
    with pytest.raises(ValueError, match="train_last=5"):
        mt.compare(mt.mlp(4), iris, train_last=[1, 5], callbacks=[records.append])
    assert not records
    with pytest.raises(ValueError, match="empty list"):
        mt.compare(mt.mlp(4), iris, optimizer=[])
    with pytest.raises(ValueError, match="validation"):
        mt.compare(mt.mlp(4), mt.load_dataset("iris", validation=0))
    with pytest.raises(ValueError, match="the limit is"):
        mt.compare(mt.mlp(4), iris, seeds=10**6)
