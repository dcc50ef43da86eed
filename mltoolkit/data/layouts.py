"""The axis layouts of input arrays."""

from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_choice

#: layout → (ndim, description)
LAYOUTS = {
    "NF": (2, "features"),
    "tokens": (2, "token ids, unscaled"),
    "NCHW": (4, "images, scaled by channel"),
    "NHWC": (4, "channels-last images, scaled by channel"),
    "NHW": (3, "grayscale images"),
    "NCL": (3, "signals, scaled by channel"),
    "NTF": (3, "sequences, scaled by feature"),
    "grid": (3, "grayscale images, signals or sequences, as the model reads them; scaled globally"),
}
IMAGE_LAYOUTS = ("NCHW", "NHWC", "NHW", "grid")


def resolve_layout(shape: Shape, requested_layout: str | None) -> str:
    """Validate ``requested_layout``, or infer the layout from ``shape`` if it is None."""
    if requested_layout is not None:
        expected_ndim, _ = LAYOUTS[check_choice("layout", requested_layout, LAYOUTS)]
        if len(shape) != expected_ndim:
            raise ValueError(f"layout={requested_layout!r} needs x with {expected_ndim} axes; got shape {shape}.")
        return requested_layout
    if len(shape) > 4:
        raise ValueError(f"x may have at most four axes, as in (N, C, H, W); got shape {shape}.")
    if len(shape) == 4:
        if shape[3] in (1, 3, 4) and min(shape[1:3]) > 4:
            return "NHWC"
        return "NCHW"
    if len(shape) == 3:
        if shape[1] >= 8 and shape[2] < 8:
            return "NTF"
        if shape[1] < 5 and shape[2] >= 10:
            return "NCL"
        return "grid"
    return "NF"


def to_channels_first(x: Array, layout: str) -> Array:
    """A view of ``x`` whose axis 1 is the channel or feature axis, which the scaler has statistics for."""
    if layout == "NHWC":
        return x.transpose(0, 3, 1, 2)
    if layout == "NTF":
        return x.mT
    if layout in ("NHW", "grid"):
        return x[:, None]
    return x


def to_network_layout(x: Array, layout: str) -> Array:
    """Convert a channels-first array to the layout of the network's input."""
    if layout == "NTF":
        return x.mT
    if layout == "grid":
        return x[:, 0]
    return x
