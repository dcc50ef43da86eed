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
# # Lab 10. Your own table
#
# **Goals.** Read a table file, select a model, predict from another file, write a report, and export the model.
#
# To use your own file, set `path` and `target` in the second cell. The first writes an example: the Palmer penguins, saved as
# spreadsheets often are, with a title, semicolons, decimal commas, an id column and missing values.

# %%
from pathlib import Path

import pandas as pd

import mltoolkit as mt
from mltoolkit.course import check_exercise, optional

penguins = mt.load_dataset("penguins", validation=0, test=0).train
table = penguins.x.assign(species=penguins.y)
table.insert(0, "tag", [f"P{number:04}" for number in range(len(table))])
Path("lab10").mkdir(exist_ok=True)
Path("lab10/survey.csv").write_text("Penguin survey\n\n" + table.to_csv(sep=";", decimal=",", index=False), newline="")
print(*Path("lab10/survey.csv").read_text().splitlines()[:5], sep="\n")

# %% [markdown]
# ## Read the table
#
# The *target* is the column to predict. Each other column gets a *role*: `"number"`, `"category"` or `"ignore"`. The argument
# `roles=`, a dict from column name to role, overrides the detected ones.

# %%
path, target = "lab10/survey.csv", "body_mass_g"

data = mt.read_table(path, target=target)
data

# %% [markdown]
# Always read this summary. An id that is used as a feature lets a model memorize rows. A column that is known only *after* the
# target causes *target leakage*: a test score that the model will not reach in use. Each number is standardized,
# $x' = (x - \mu) / \sigma$, with the mean $\mu$ and standard deviation $\sigma$ of the training rows alone.
#
# ## Select a model
#
# `mt.compare` selects each model's learning rate on the validation split. `patience=15` stops a run after 15 epochs without
# improvement. MAE is the mean absolute error, here in grams.

# %%
models = {"no hidden layer": mt.mlp(), "small": mt.mlp(16), "large": mt.mlp(64, 64)}
result = mt.compare(models, data, lr=[0.001, 0.003, 0.01], seeds=3, epochs=100, patience=15)
result

# %% [markdown]
# On the penguins, every model is far better than predicting the mean, and none has a test MAE more than a few percent below that
# of the linear baseline, ridge regression. That is common on small tables.
#
# ## Predict from a file
#
# `result.best` is the run with the best validation score. Its file includes the preprocessing, so `predict` takes the path of a
# table, and matches the columns by name. This cell writes three test rows without the target, with the columns in reverse order.

# %%
result.best.save("lab10/model.safetensors")

new_rows = data.test.x.head(3)
new_rows[new_rows.columns[::-1]].to_csv("lab10/new.csv", sep=";", decimal=",", index=False)
print(Path("lab10/new.csv").read_text())

loaded_run = mt.load("lab10/model.safetensors")
predictions = loaded_run.predict("lab10/new.csv")
pd.DataFrame({"predicted": predictions, "actual": data.test.y[:3]}).round(1)

# %% [markdown]
# In a terminal, `mltoolkit predict lab10/model.safetensors lab10/new.csv --out lab10/predictions.csv` writes the predictions to a file.
#
# ## Write a report
#
# `save_report` writes one self-contained HTML file with the data summary, settings, figures, tables and the code that reproduces
# the result. Both runs and comparisons have this method. Open `lab10/report.html` from the file browser.

# %%
result.save_report("lab10/report.html");


# %% [markdown]
# ## Export the model
#
# ONNX is a model format with runtimes for phones, browsers and microcontrollers. The exported model includes the imputation of
# missing values and the scaling. Its input is one float32 array: the numeric columns, and then a 0 or 1 for each value of each
# category (*one-hot encoding*). This section needs the `onnx` extra, without which `optional` prints a message.

# %%
def export_model():
    mt.export_onnx(loaded_run, "lab10/model.onnx")
    from onnx.reference import ReferenceEvaluator

    array = loaded_run.model.onnx_input(new_rows)
    print("the first row:", *array[0])
    print("ONNX gives:", *ReferenceEvaluator("lab10/model.onnx").run(None, {"input": array})[0].round(2))


optional(export_model)

# %% [markdown]
# ### Exercise 1
#
# A model that must work on other islands cannot use the island as a feature. Return the dataset that predicts `target` from the
# file at `path`, without the feature `excluded_column`.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def read_without_column(path, target, excluded_column):
    ### BEGIN SOLUTION
    return mt.read_table(path, target=target, roles={excluded_column: "ignore"})
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_1_solved = check_exercise(10, 1, read_without_column)
### BEGIN HIDDEN TESTS
assert check_exercise(10, 1, read_without_column, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_1_solved:
    print(*read_without_column("lab10/survey.csv", "species", "island").train.x.columns, sep=", ")
else:
    print("This cell is skipped until exercise 1 is solved.")

# %% [markdown]
# ### Exercise 2
#
# Create target leakage. Return a copy of the DataFrame `table` with one more column that is a linear function of the column
# `target`, such as a food ration that is proportional to body mass. `table.assign(name=values)` returns a copy with a new column.
# The cell after the check trains a linear model with and without your column.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def add_leaking_column(table, target):
    ### BEGIN SOLUTION
    return table.assign(food_g=0.1 * table[target])
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_2_solved = check_exercise(10, 2, add_leaking_column)
### BEGIN HIDDEN TESTS
assert check_exercise(10, 2, add_leaking_column, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_2_solved:
    clean_table = table.dropna().drop(columns="tag")
    leaking_table = add_leaking_column(clean_table, "body_mass_g")
    for name, frame in {"without leakage": clean_table, "with leakage": leaking_table}.items():
        dataset = mt.Dataset(frame.drop(columns="body_mass_g"), frame["body_mass_g"])
        run = mt.train(mt.mlp(), dataset, lr=0.01, epochs=200, progress=False)
        print(f"{name:15} test MAE {run.evaluate()['mae']:3.0f} g")
else:
    print("This cell is skipped until exercise 2 is solved.")
