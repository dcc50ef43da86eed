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
# # Lab 11. Fine-tuning a pretrained network
#
# **Goals.** Read a directory of images, fine-tune ResNet-18 on it, and classify new image files.
#
# ResNet-18 has 11.7 million parameters, trained on the 1,000 classes of ImageNet. Its last layer, the *head*, maps 512 features to
# those classes. The layers before it, the *backbone*, compute features that are useful for other classes too, so a few images of
# each class are enough to train a new head.
#
# ## A directory of images
#
# `read_images` takes one subdirectory for each class. This cell writes such a directory from Fashion-MNIST, and four more images
# to classify later. To use your own photos, change `image_directory`.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np  # noqa: F401 (for the exercises)
from PIL import Image

import mltoolkit as mt
from mltoolkit.course import check_exercise, optional

fashion = mt.load_dataset("fashion_mnist")
class_names = {1: "trouser", 3: "dress", 7: "sneaker", 8: "bag"}
new_paths = []
for label, class_name in class_names.items():
    images = fashion.train.x[fashion.train.y == label][:31, 0]
    class_directory = Path("clothes", class_name)
    class_directory.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(images[:30]):
        Image.fromarray(pixels).save(class_directory / f"{index}.png")
    new_paths.append(f"new_{class_name}.png")
    Image.fromarray(images[30]).save(new_paths[-1])

image_directory = "clothes"
data = mt.read_images(image_directory, size=112)
data

# %%
figure, axes = plt.subplots(1, 4, figsize=(8, 2.4))
for axis, path in zip(axes, new_paths, strict=True):
    axis.imshow(Image.open(path), cmap="gray")
    axis.set_title(path)
    axis.set_axis_off()


# %% [markdown]
# Without `size`, images are resized to the size that the network was trained on, 224×224. Half that size takes a quarter of the
# arithmetic, and these images have only 28×28 pixels.
#
# ### Exercise 1
#
# A pretrained network needs its inputs scaled as they were in pretraining. `mt.load_pretrained` includes that scaling. Write it
# yourself, for uint8 images shaped (N, 3, H, W). `mean` and `std` are shaped (3,), with $\mu_c$ and $\sigma_c$ for each channel $c$.
#
# $$z_c = \frac{x_c / 255 - \mu_c}{\sigma_c}$$

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def normalize_images(images, mean, std):
    ### BEGIN SOLUTION
    return (images / 255 - mean[:, None, None]) / std[:, None, None]
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(11, 1, normalize_images)
### BEGIN HIDDEN TESTS
assert check_exercise(11, 1, normalize_images, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Training a new head
#
# This section needs the `vision` extra, and downloads 47 MB the first time. `optional` prints a message and returns `None` if
# either is unavailable.

# %%
pretrained = optional(lambda: mt.load_pretrained("timm/resnet18.a1_in1k"))
run = None
if pretrained:
    run = mt.train(pretrained, data, train_last=1, lr=0.01, epochs=20)
run

# %% [markdown]
# `train` replaced the head, because the classes differ from ImageNet's. `train_last=1` freezes the backbone, so its features are
# computed once for each image and reused in every epoch. The validation and test splits are small: one image changes their
# accuracy by several points.
#
# `predict` takes paths, and resizes and scales each image as in training. With the four clothing classes, it
# classifies three of the new images correctly, and predicts trouser for the dress.

# %%
if run:
    for path, label in zip(new_paths, run.predict(new_paths), strict=True):
        print(f"{path}: {label}")
else:
    print("This section is skipped, because ResNet-18 is not loaded.")

# %% [markdown]
# ### Exercise 2
#
# The head is a Dense layer. Return its number of parameters.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def count_head_parameters(feature_count, class_count):
    ### BEGIN SOLUTION
    return feature_count * class_count + class_count
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(11, 2, count_head_parameters)
### BEGIN HIDDEN TESTS
assert check_exercise(11, 2, count_head_parameters, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## Training more layers
#
# Continue from the trained head, and also train the last convolution and its BatchNorm, a layer that standardizes each
# channel and then applies a learned scale and shift. A small learning rate keeps them near their pretrained values.

# %%
deeper_run = None
if run:
    deeper_run = mt.train(run.model, data, train_last=3, lr=0.0001, epochs=3)
else:
    print("This section is skipped, because ResNet-18 is not loaded.")
deeper_run

# %% [markdown]
# On the clothing images, this trains over 1,000 times as many parameters, and the validation loss does not improve. The head
# already classifies all 78 training images correctly.
#
# ### Exercise 3
#
# Training with Adam stores a gradient and two moments for each trainable parameter, all in float32. Return the bytes that they
# take, excluding the parameters themselves.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def count_training_bytes(parameter_count):
    ### BEGIN SOLUTION
    return parameter_count * 3 * 4
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_3_solved = check_exercise(11, 3, count_training_bytes)
### BEGIN HIDDEN TESTS
assert check_exercise(11, 3, count_training_bytes, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_3_solved:
    for name, parameter_count in {"head only": 2_052, "all layers": 11_178_564}.items():
        print(f"{name:10} {count_training_bytes(parameter_count) / 1e6:6.2f} MB")
else:
    print("This cell is skipped until exercise 3 is solved.")
