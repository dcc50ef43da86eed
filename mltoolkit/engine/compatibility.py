"""The one table of features that cannot be combined."""

from collections.abc import Set

#: Two features → the message that refuses them.
INCOMPATIBLE_FEATURES = {
    ("swap", "workers"): "Swapping cannot be combined with several workers. Leave out one of the two.",
    ("swap", "partial units"): "A fraction of a layer's units cannot be swapped. Name entire tensors in train_only.",
    (
        "skip",
        "block momentum",
    ): "BlockMomentum sends weights, so skipping would save nothing. Leave out one of the two.",
    ("matrix optimizer", "partial units"): (
        "Muon and SOAP update entire matrices, so they cannot train a fraction of a layer's units. "
        "Name entire tensors in train_only, or use AdamW."
    ),
    ("unit skipping", "tensorwise optimizer"): (
        'granularity="unit" needs an elementwise optimizer, such as Adam or one of your own with stackable = True. '
        'Use one, or granularity="layer".'
    ),
    ("unit skipping", "one bit"): 'OneBit compresses entire layers. Remove exchange=, or use granularity="layer".',
    ("workers", "comm"): "workers= starts workers, and comm= joins those that mpiexec has started. Give only one.",
    ("executor", "workers"): "executor= cannot be combined with workers=. Leave out one of the two.",
    ("executor", "swap"): "executor= cannot be combined with swapping. Leave out one of the two.",
}
#: Feature → its name in a message, and the features that it excludes.
_EXCLUSIONS = {
    "weight averaging": (
        "Weight averaging (ema_decay= or ScheduleFreeAdamW)",
        ("swap", "workers", "16 bits", "running statistics"),
    ),
    "schedule-free": ("ScheduleFreeAdamW", ("ema_decay",)),
    "LBFGS": (
        "LBFGS",
        (
            *("swap", "workers", "16 bits", "skip", "partial units", "clip", "ema_decay"),
            *("minibatches", "running statistics", "stochastic layers", "augment"),
        ),
    ),
    "plateau": ("ReduceOnPlateau", ("workers",)),
}
_EXCLUDED_FEATURE_NAMES = {
    "swap": "swapping",
    "workers": "several workers",
    "16 bits": "a 16-bit dtype",
    "skip": "skip=",
    "partial units": "a fraction of a layer's units in train_only",
    "clip": "clip=",
    "augment": "augment=",
    "ema_decay": "ema_decay=",
    "minibatches": "a batch_size other than None",
    "running statistics": "a layer that updates running statistics, such as a trainable BatchNorm",
    "stochastic layers": "a stochastic layer, such as Dropout",
}
INCOMPATIBLE_FEATURES |= {
    (feature, excluded): f"{name} cannot be combined with {_EXCLUDED_FEATURE_NAMES[excluded]}. Remove one of the two."
    for feature, (name, excluded_features) in _EXCLUSIONS.items()
    for excluded in excluded_features
}
#: Each of these has state that belongs to one run, so a comparison trains such runs one at a time.
UNSTACKABLE_FEATURES = {
    "layer skipping",
    "clipped unit skipping",
    "callbacks",
    "budget",
    "changes",
    "workers",
    "swap",
    "float16",
}


def check_compatibility(features: Set[str]) -> None:
    for pair, message in INCOMPATIBLE_FEATURES.items():
        if features >= set(pair):
            raise ValueError(message)
