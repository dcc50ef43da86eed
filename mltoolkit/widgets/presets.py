"""Starting configurations of the playground, each with a question for the student."""

from typing import NamedTuple

from mltoolkit.widgets.config import PlaygroundConfig

NO_PRESET = "none"


class Preset(NamedTuple):
    dataset_name: str
    config: PlaygroundConfig
    question: str


PRESETS = {
    NO_PRESET: Preset("moons", PlaygroundConfig(), ""),
    "features": Preset(
        "circles",
        PlaygroundConfig(hidden=(), lr=0.03),
        "This model has no hidden layer. Which input features let it separate the circles? Which one solves xor?",
    ),
    "width": Preset(
        "circles",
        PlaygroundConfig(hidden=(1,), activation="Tanh", lr=0.03),
        "How many hidden units does a closed boundary need? What does each unit contribute?",
    ),
    "learning rate": Preset(
        "moons",
        PlaygroundConfig(optimizer="SGD", lr=0.001),
        "Pin a run for each of several learning rates. Which is the fastest, and where does the loss become unstable?",
    ),
    "overfitting": Preset(
        "moons",
        PlaygroundConfig(hidden=(32, 32), lr=0.01, noise=0.4, train_fraction=0.1),
        "When does the validation loss start to rise? Does L2, dropout or more training data lower it the most?",
    ),
    "sparsity": Preset(
        "xor",
        PlaygroundConfig(hidden=(8,), lr=0.01, l1=0.01),
        "How many units keep a visible weight with L1? How does the diagram differ with L2 in its place?",
    ),
    "vanishing gradients": Preset(
        "circles",
        PlaygroundConfig(hidden=(6, 6, 6, 6), activation="Sigmoid", optimizer="SGD", lr=0.1),
        "Why does the loss stay constant? Does another activation or another optimizer help more?",
    ),
    "skipping": Preset(
        "spirals",
        PlaygroundConfig(hidden=(16, 16), lr=0.01, threshold=1e-4, granularity="unit"),
        "Which units stop updating first? How high can the skip threshold be before the validation loss suffers?",
    ),
}
