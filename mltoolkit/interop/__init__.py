"""scikit-learn, ONNX, GPT-2, timm and TensorBoard. Their dependencies are imported on first use."""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.utils.optional import import_optional

if TYPE_CHECKING:
    from mltoolkit.extensions.swapping import Swap
    from mltoolkit.models.language_model import LanguageModel
    from mltoolkit.models.model import Model
    from mltoolkit.results.comparison import Comparison
    from mltoolkit.results.run import Run


def import_submodule(module: str, extra: str) -> ModuleType:
    """Import the submodule ``module`` of this package, whose dependencies ``extra`` installs."""
    return import_optional(f"mltoolkit.interop.{module}", extra)


def export_onnx(model: "Model | Run", path: FilePath) -> None:
    """Write a trained model as ONNX, with float32 features in and regression targets or class probabilities out.

    The graph includes imputation and scaling. Categorical columns come last in its input, already one-hot encoded.
    """
    import_submodule("onnx_export", "onnx").export_model(getattr(model, "model", model), path)


def import_onnx(path: FilePath, *, mean: Sequence[float] | None = None, std: Sequence[float] | None = None) -> "Model":
    """Load a graph of supported operators from an ONNX file, for ``predict`` or for fine-tuning with ``train``.

    With ``mean`` and ``std``, one value for each channel, an image network takes image files and ``read_images``
    datasets. It resizes them to its input, and scales each channel as (pixel / 255 − mean) / std.
    """
    model: Model = import_submodule("onnx_import", "onnx").read_model(path, mean, std)
    return model


def load_gpt2(
    name_or_folder: FilePath = "openai-community/gpt2", *, dtype: Any = None, swap: "Swap | None" = None
) -> "LanguageModel":
    """Load GPT-2 from a directory or from Hugging Face, which caches it. ``.generate(prompt)`` continues a text.

    ``dtype="float16"`` or ``"bfloat16"`` stores the weights and the KV cache in 16 bits, and rounds activations to it.
    ``swap=Swap(budget="25MB")`` leaves the weights in their file, and reads them for each token.
    """
    model: LanguageModel = import_submodule("gpt2", "gpt").load_model(name_or_folder, dtype, swap)
    return model


def load_pretrained(name_or_directory: FilePath) -> "Model":
    """Load a timm image classifier, with its preprocessing, from a directory or from Hugging Face, which caches it.

    The architecture is ResNet-18, ResNet-50, MobileNetV2 or MobileNetV3-Small, as in "timm/resnet18.a1_in1k".
    ``train(model, data, train_last=1)`` fine-tunes it, with a new head for the classes of ``data``.
    """
    model: Model = import_submodule("pretrained", "vision").load_model(name_or_directory)
    return model


def export_tensorboard(result: "Run | Comparison", output_directory: FilePath) -> None:
    """Write the history of a run, or of each run of a comparison, as TensorBoard event files in a new directory."""
    import_submodule("tensorboard", "tensorboard").export_result(result, output_directory)
