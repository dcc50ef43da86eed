"""Convert stored positional arguments that a constructor now takes only by keyword."""

from typing import Any

from mltoolkit.nn.convolution import Conv2d, ConvTranspose2d, PointwiseConv2d


def migrate_arguments(cls: Any, args: list[Any], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Files of both formats may store a convolution as (filters, size, stride, padding)."""
    if cls.__init__ is PointwiseConv2d.__init__ and len(args) == 2:  # (filters, stride)
        return args[:1], {"stride": args[1]} | keywords
    if cls.__init__ not in (Conv2d.__init__, ConvTranspose2d.__init__) or len(args) not in (3, 4):
        return args, keywords
    return args[:2], dict(zip(("stride", "padding"), args[2:], strict=False)) | keywords
