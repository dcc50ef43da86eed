"""The command forwards only the options that are set."""

import numpy as np
import pandas as pd

import mltoolkit as mt
from mltoolkit import cli
from mltoolkit.data.features import FeaturePreprocessor


def test_na_values_mark_numbers_and_text_as_missing(tmp_path):
    values = np.random.RandomState(0).uniform(1, 2, (60, 2)).round(3)
    table = pd.DataFrame(values, columns=["level", "y"]).astype(object)
    table.loc[:8, "level"] = [-200, -9.5, "offline"] * 3
    table.to_csv(tmp_path / "table.csv", index=False)
    arguments = ["train", str(tmp_path / "table.csv"), "--target", "y", "--epochs", "1", "--out", str(tmp_path / "run")]
    assert cli.main([*arguments, "--na-values", "-200", "-9.5", "offline"]) == 0
    preprocessor = mt.load(tmp_path / "run").model.inputs
    assert preprocessor.na_values == [-200, -9.5, "offline"]
    assert 1 < preprocessor.scaler.mean[0] < 2


def test_predict_passes_only_the_options_that_are_set(iris, tmp_path, monkeypatch):
    mt.train(mt.mlp(), iris, epochs=1).save(tmp_path / "run")
    received_options = []

    def record_options(self, path, **options):
        received_options.append(options)
        return iris.test.x, []

    monkeypatch.setattr(FeaturePreprocessor, "read_table", record_options)
    assert cli.main(["predict", str(tmp_path / "run"), "table.csv", "--sep", ";", "--no-header"]) == 0
    assert received_options == [{"sep": ";", "header": False}]
