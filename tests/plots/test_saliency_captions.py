from itertools import pairwise

import pytest
from matplotlib.figure import Figure

import mltoolkit as mt


@pytest.mark.slow
def test_saliency_captions_do_not_overlap_in_narrow_axes():
    figure = Figure(figsize=(4, 3))
    ax = mt.train(mt.mlp(), mt.load_dataset("digits"), epochs=1).plot_saliency(ax=figure.subplots())
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) == 8
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))
