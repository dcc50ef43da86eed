# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 12. Imbalanced classes, and a time series
#
# **Goals.** Evaluate and train a classifier for a rare class. Split a time series in time order, and compare a forecast with a
# baseline.
#
# ## A rare class
#
# In this synthetic dataset, about 4% of the manufactured parts are faulty, and their five features have a higher mean.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mltoolkit as mt
from mltoolkit.course import check_exercise

plt.style.use("tableau-colorblind10")
rng = np.random.RandomState(0)
is_faulty = rng.rand(6000) < 0.04
features = rng.normal(size=(6000, 5)) + 0.7 * is_faulty[:, None]
data = mt.Dataset(features, np.where(is_faulty, "faulty", "acceptable"))

run = mt.train(mt.mlp(16), data, lr=0.003, epochs=10, progress=False)
print(f"test accuracy of the model:           {run.evaluate()['accuracy']:.3f}")
print(f"test accuracy of predicting no fault: {np.mean(data.test.y == 'acceptable'):.3f}")

# %% [markdown]
# Accuracy hardly distinguishes the model from a constant prediction. Call the rare class *positive*, and count the true positives
# (TP), the false positives (FP: predicted positive, but negative) and the false negatives (FN: positive, but predicted negative):
#
# $$\text{precision} = \frac{TP}{TP + FP}, \qquad \text{recall} = \frac{TP}{TP + FN}$$
#
# mltoolkit takes the second class in sorted order as the positive one, here `"faulty"`.
# *F1* is the harmonic mean of precision and recall, and *support* is a class's number of samples.
# *Balanced accuracy* is the mean of the classes' recalls, so a constant prediction scores 0.5.

# %%
run.classification_report().round(2)


# %% [markdown]
# The recall of the faulty class shows that the model misses most faults.
#
# ### Exercise 1
#
# Return `(precision, recall)` for two boolean arrays: whether each sample is positive, and whether it is predicted positive.
# Assume that each has at least one `True`.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_precision_recall(is_positive, is_predicted):
    ### BEGIN SOLUTION
    true_positive_count = np.sum(is_positive & is_predicted)
    return true_positive_count / is_predicted.sum(), true_positive_count / is_positive.sum()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(12, 1, compute_precision_recall)
### BEGIN HIDDEN TESTS
assert check_exercise(12, 1, compute_precision_recall, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Class weights
#
# A class weight multiplies the loss of each sample of that class. For $n$ samples in $K$ classes, $n_k$ of them in class $k$,
# `class_weight="balanced"` gives every class the same total weight:
#
# $$w_k = \frac{n}{K\, n_k}$$
#
# A binary classifier predicts the positive class if its probability exceeds a *threshold*, 0.5 by default. The *precision-recall
# curve* shows both metrics for every threshold, and *average precision* (AP) summarizes the curve in one number.

# %%
weighted_run = mt.train(mt.mlp(16), data, class_weight="balanced", lr=0.003, epochs=10, progress=False)
metrics = ["accuracy", "balanced_accuracy", "precision", "recall", "average_precision"]
scores = {"unweighted": run.evaluate(metrics=metrics), "balanced": weighted_run.evaluate(metrics=metrics)}
pd.DataFrame(scores).loc[metrics].round(2)

# %%
weighted_run.plot_precision_recall();


# %% [markdown]
# The weights raise recall and balanced accuracy, and lower precision and accuracy. Average precision changes little: the weights
# act mostly like a lower threshold. Which model is better depends on the costs of a false negative and of a false positive.
#
# ### Exercise 2
#
# `labels` is an array of integers in which each class from 0 to $K - 1$ occurs. Return the array of the $K$ balanced weights.
# `np.bincount(labels)` counts the samples of each class.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_class_weights(labels):
    ### BEGIN SOLUTION
    class_counts = np.bincount(labels)
    return len(labels) / (len(class_counts) * class_counts)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(12, 2, compute_class_weights)
### BEGIN HIDDEN TESTS
assert check_exercise(12, 2, compute_class_weights, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## A time series
#
# These synthetic daily sales have a weekly cycle, a slower cycle and noise. `mt.TimeSeriesDataset` makes one sample from each
# *window* of 14 consecutive days. Its target is the value on the next day, which is a *horizon* of 1.
#
# Consecutive windows share 13 values, so a random split would test on near copies of training samples. The split is therefore in
# time order: training, then validation, then test.

# %%
days = np.arange(500)
sales = 50 + 10 * np.sin(2 * np.pi * days / 7) + 6 * np.sin(2 * np.pi * days / 90) + rng.normal(0, 2, 500)
table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=500), "sales": sales})

series_data = mt.TimeSeriesDataset(table, "sales", window=14, horizon=1)
series_data


# %% [markdown]
# ### Exercise 3
#
# Return `(x, y)` for a one-dimensional array `series` and a horizon of 1. Each row of `x` holds `window` consecutive values, and
# `y` holds the value that follows each row. Include every window that has a target, in time order.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def create_windows(series, window):
    ### BEGIN SOLUTION
    x = np.array([series[start : start + window] for start in range(len(series) - window)])
    return x, series[window:]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(12, 3, create_windows)
### BEGIN HIDDEN TESTS
assert check_exercise(12, 3, create_windows, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Forecasting
#
# An *LSTM* (long short-term memory) is a recurrent layer: it reads the window one day at a time, and updates a state vector, here
# of 16 numbers. A Dense layer maps the last state to the forecast. The figure also shows the *naive forecast*, a baseline that
# repeats the last observed value. MAE is the mean absolute error.

# %%
model = mt.Sequential(mt.LSTM(16), mt.Dense())
forecast_run = mt.train(model, series_data, lr=0.01, epochs=30, progress=False)
print(f"test MAE of the LSTM: {forecast_run.evaluate()['mae']:.2f}")
forecast_run.plot_forecast();

# %% [markdown]
# The naive forecast lags the series by one day, and the LSTM does not. The noise is unpredictable, so no model can expect an MAE
# below about 1.6.
#
# `forecast` continues past the end of the table. Beyond the horizon it uses its own forecasts as inputs, so errors can accumulate.

# %%
forecast_run.forecast(steps=7).round(1)


# %% [markdown]
# ### Exercise 4
#
# A baseline predicts each value of `series` by the value `lag` steps earlier. Return its MAE over all values that have such a
# prediction. The cell after the check applies it to the test period.

# %% nbgrader={"grade": false, "grade_id": "exercise-4", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_naive_mae(series, lag):
    ### BEGIN SOLUTION
    return np.mean(np.abs(series[lag:] - series[:-lag]))
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-4-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_4_solved = check_exercise(12, 4, compute_naive_mae)
### BEGIN HIDDEN TESTS
assert check_exercise(12, 4, compute_naive_mae, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_4_solved:
    test_count = len(series_data.test.y)
    for lag in 1, 7:
        print(f"test MAE at lag {lag}: {compute_naive_mae(sales[-test_count - lag :], lag):.2f}")
else:
    print("This cell is skipped until exercise 4 is solved.")

# %% [markdown]
# The LSTM beats the naive forecast by a wide margin. The *seasonal naive forecast*, with a lag of 7 days, is a much stronger
# baseline. Report a model's error together with that of the strongest simple baseline.
