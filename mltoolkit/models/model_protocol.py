"""What the functions behind ``Model``'s methods need of it. Importing ``Model`` there would be an import cycle."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.data.targets import Targets
from mltoolkit.models.output_format import OutputFormat
from mltoolkit.models.tasks import Task
from mltoolkit.nn.graph import Graph
from mltoolkit.nn.nodes import Node
from mltoolkit.utils.arrays import Array


class ModelProtocol(Protocol):
    network: Graph
    inputs: FeaturePreprocessor
    targets: Targets
    dtype: np.dtype

    @property
    def task(self) -> Task: ...

    @property
    def output_format(self) -> OutputFormat: ...

    def get_nodes(self) -> list[Node]: ...

    def with_weights(self, weights: dict[str, Array]) -> "ModelProtocol": ...

    def transform_inputs(self, encoded: Array) -> LazyArray: ...

    def get_inference_batch_size(self, nodes: Sequence[Node]) -> int: ...

    def check_probabilities(self) -> None: ...

    def compute_probabilities(self, output: Array) -> Array: ...
