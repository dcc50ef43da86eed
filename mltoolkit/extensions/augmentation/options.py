"""The ``augment`` keyword of ``train``."""

from typing import Any

from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_choice, check_non_negative, check_positive, check_type

#: The upper bound of each numeric parameter.
MAX_VALUES = {"crop": 1, "shift": 0.5, "rotate": 180, "brightness": 1, "contrast": 1, "saturation": 1}


class Augment(Component):
    """Random transformations of training images, drawn for each sample in each epoch.

    flip        True or "horizontal", "vertical" or "both": each flip has probability 1/2
    crop        the minimum fraction of the area that a random crop keeps; it is resized to the image's size
    shift       the maximum translation, as a fraction of the width and of the height
    rotate      the maximum rotation, in degrees
    brightness  the brightness factor is uniform in [1 − brightness, 1 + brightness]
    contrast    likewise, for the distance from the image's mean gray level
    saturation  likewise, for the distance from each pixel's gray level; RGB images only
    fill        what lies outside the image: "edge" repeats the nearest pixel, and a number is a pixel value
    """

    def __init__(
        self,
        *,
        flip: bool | str = False,
        crop: float = 1.0,
        shift: float = 0.0,
        rotate: float = 0.0,
        brightness: float = 0.0,
        contrast: float = 0.0,
        saturation: float = 0.0,
        fill: str | float = "edge",
    ) -> None:
        if not isinstance(flip, bool):
            check_choice("flip", flip, ("horizontal", "vertical", "both"))
        self.flip = flip
        self.crop = check_positive("crop", crop)
        self.shift = check_non_negative("shift", shift)
        self.rotate = check_non_negative("rotate", rotate)
        self.brightness = check_non_negative("brightness", brightness)
        self.contrast = check_non_negative("contrast", contrast)
        self.saturation = check_non_negative("saturation", saturation)
        for name, max_value in MAX_VALUES.items():
            if getattr(self, name) > max_value:
                unit = "a fraction"
                if name == "rotate":
                    unit = "an angle in degrees"
                raise ValueError(f"{name} is {unit} of at most {max_value}; got {getattr(self, name):g}.")
        self.fill = fill
        if fill != "edge":
            if not isinstance(fill, int | float) or not abs(fill) < float("inf"):
                raise ValueError(f'fill must be "edge" or a finite pixel value; got {fill!r}.')
            if not self.shift and not self.rotate:
                raise ValueError("fill has no effect without shift or rotate. Add one of them, or remove fill.")
        if not self.has_geometry and not self.has_color:
            raise ValueError("This Augment has no transformation. Pass one, such as flip=True, or use augment=True.")

    @property
    def has_geometry(self) -> bool:
        return bool(self.flip or self.crop < 1 or self.shift or self.rotate)

    @property
    def has_color(self) -> bool:
        return bool(self.brightness or self.contrast or self.saturation)


def parse_augment(value: Any) -> Augment | None:
    """True selects mild transformations without a flip, which would change the class of a digit or a letter."""
    if value is None or value is False:
        return None
    if value is True:
        return Augment(crop=0.8, shift=0.05, rotate=10.0, brightness=0.1, contrast=0.1)
    check_type("augment", value, Augment, "True or mt.Augment(flip=True, shift=0.1)")
    augment: Augment = value
    return augment
