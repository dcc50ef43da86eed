"""A loss with only ``value`` gets an automatic gradient."""

import numpy as np
import pytest

import mltoolkit as mt


class SquaredError(mt.Loss):
    def value(self, output, target):
        return np.mean((output - target) ** 2)


class PenalizedCrossEntropy(mt.CrossEntropy):
    stackable = True

    def value(self, output, target):
        return 2 * super().value(output, target) + np.mean(output**2, axis=(-2, -1))


class MixedLoss(mt.Loss):
    def value(self, output, target):
        return (
            mt.MSE().value(output, target) + mt.Huber().value(output, target) + mt.CrossEntropy().value(output, target)
        )


@pytest.mark.parametrize("loss", [SquaredError(), PenalizedCrossEntropy(), MixedLoss()], ids=repr)
def test_gradient_matches_finite_differences(loss):
    report = mt.check_gradients(loss)
    assert report and report.automatic, report


def test_value_only_loss_trains_like_the_built_in(boston):
    runs = [mt.train(mt.mlp(8), boston, epochs=2, loss=loss) for loss in (SquaredError(), mt.MSE())]
    np.testing.assert_allclose(*(run.predict(boston.test.x) for run in runs), rtol=1e-4)
