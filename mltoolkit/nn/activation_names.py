"""The names that ``activation=`` accepts: the lowercase name of each activation class."""

from mltoolkit.nn import activations, piecewise_activations
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.validation import check_choice, check_type

ACTIVATION_CLASSES: dict[str, type[Layer]] = {
    name.lower(): value
    for name, value in (vars(activations) | vars(piecewise_activations)).items()
    if isinstance(value, type) and issubclass(value, Layer) and value is not Layer and not name.startswith("_")
}


def create_activation(activation: Layer | str | None) -> Layer:
    """Return the layer for an ``activation`` argument. A name's case and underscores are ignored; None is ReLU."""
    if activation is None:
        return activations.ReLU()
    if isinstance(activation, str):
        name = check_choice("activation", activation.lower().replace("_", ""), ACTIVATION_CLASSES)
        return ACTIVATION_CLASSES[name]()
    check_type("activation", activation, Layer, 'mt.Tanh() or "tanh"')
    return activation
