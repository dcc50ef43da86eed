"""Generate docs/reference.md from the docstrings: python .ci/write_reference.py

``SECTIONS`` and ``MEMBERS`` define the released API: only the names that they list appear in the reference.
"""

import inspect
from pathlib import Path

import mltoolkit as mt

# section title → names in mltoolkit.__all__, separated by whitespace
SECTIONS = {
    "Training and results": """
        auto_train compare Comparison MultiComparison load lr_range_test Plan plan plot_augmentation
        plot_paths resume Run train
    """,
    "Data": "Dataset load_dataset read_idx read_images read_table TextDataset TimeSeriesDataset",
    "Layers, models and losses": """
        AvgPool1d MaxPool1d Normal Orthogonal
        AvgPool2d BatchNorm BerHu BinaryCrossEntropy check_gradients cnn Conv1d Conv2d ConvTranspose2d CrossEntropy
        Dense DepthwiseConv2d Dropout Embedding Flatten GELU GlobalAvgPool GlobalMaxPool gpt Huber InstanceNorm
        grad stop_gradient Layer LayerNorm LeakyReLU Loss LSTM MAE MaxPool2d mlp MSE PointwiseConv2d Positions
        GaussianNLL Hinge Quantile
        ReLU Residual resnet RMSNorm RNN SelfAttention separable_cnn Sequential Sigmoid SiLU Softmax SwiGLU
        Tanh TransformerBlock Upsample
        Clip ELU GRU GroupNorm HardSigmoid HardSwish LogSoftmax ReLU6 Reshape SELU Softplus replace_head summary
        add_lora merge_lora
    """,
    "Compression": "prune quantize summarize_weights",
    "Graph models": "Graph Input Add Average Multiply Concatenate",
    "Optimizers and schedules": """
        Adadelta Adagrad Adam Adamax AdamW CosineDecay ExponentialDecay LinearDecay Lion Muon NAdam OneCycle
        Optimizer RAdam RMSprop Schedule SGD SOAP StepDecay WarmRestarts
        LBFGS ReduceOnPlateau ScheduleFreeAdamW
    """,
    "The engine": "AllReduce Augment BlockMomentum Callback LanguageModel Metric Model OneBit SkipUpdates Swap Trainer",
    "Files, widgets and other libraries": """
        export_onnx export_tensorboard FileError import_onnx list_runs load_gpt2 load_pretrained playground plot_runs
    """,
}

# class name → methods and properties, separated by whitespace
MEMBERS = {
    "Callback": "on_step on_epoch on_sync",
    "Comparison": """
        summary runs winner pairwise best baselines history target save save_report export
        plot plot_sensitivity plot_pairwise plot_tradeoff figure explore
    """,
    "LanguageModel": "context generate logits predict attention plot_attention",
    "Layer": "build forward input_grad param_grads add_param add_statistic flops copy with_weights",
    "Loss": "value grad",
    "Model": "predict predict_proba predict_std evaluate summary weights with_weights onnx_input",
    "Optimizer": "with_groups with_l1",
    "MultiComparison": "summary errors ranks runs pairwise winner plot_profile figure",
    "Plan": "total largest_train_last plot",
    "Run": """
        evaluate predict predict_proba predict_std save save_report diagnose
        status warnings epochs best_epoch history curves scored_splits callbacks provenance
        skips probes work memory bytes_sent swap
        plot plot_confusion plot_predictions plot_residuals plot_mistakes plot_boundary
        plot_gradients plot_updates plot_skips plot_unit_updates figure
    """,
    "Trainer": "step loss metric freeze skip_updates snapshot",
}

# Only the library instantiates these classes, so their constructors are not part of the API.
CLASSES_WITHOUT_SIGNATURE = {"Comparison", "FileError", "LanguageModel", "Model", "MultiComparison", "Plan", "Run"}

HEADER = "# Reference\n\nEvery name in `mltoolkit`. `python .ci/write_reference.py` generates this from docstrings."
FOOTER = "`Regressor` and `Classifier` are in [interoperability.md](interoperability.md)."


def format_signature(name, function):
    """Return ``name(parameters)``, without ``self`` and without annotations."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    # A class that defines no constructor inherits the signature (*args, **kwargs), but takes no arguments.
    parameter_kinds = [parameter.kind for parameter in parameters]
    if parameter_kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:
        return f"{name}()"
    return f"{name}{inspect.Signature(parameters)}"


def format_member(class_name, member_name):
    """Return a list item with the member's signature and the first line of its docstring."""
    member = getattr(getattr(mt, class_name), member_name)
    docstring = inspect.getdoc(member)
    if not docstring:
        raise ValueError(f"{class_name}.{member_name} is listed in MEMBERS but has no docstring.")
    signature = member_name
    if callable(member):
        signature = format_signature(member_name, member)
    return f"- `{signature}`: {docstring.splitlines()[0]}"


def format_entry(name):
    """Return the heading, signature, docstring and members of ``mltoolkit.<name>``."""
    definition = getattr(mt, name)
    if name in CLASSES_WITHOUT_SIGNATURE:
        signature = name
    elif inspect.isclass(definition):
        signature = format_signature(name, definition.__init__)
    else:
        signature = format_signature(name, definition)
    docstring = inspect.cleandoc(definition.__doc__ or "")
    description = f"{signature}\n\n{docstring}".strip()
    member_list = "\n".join(format_member(name, member_name) for member_name in MEMBERS.get(name, "").split())
    return f"### {name}\n\n```text\n{description}\n```\n\n{member_list}".strip()


def generate_reference():
    blocks = [HEADER]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in names.split():
            blocks.append(format_entry(name))
    blocks.append(FOOTER)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    output_path = Path(__file__).parents[1] / "docs" / "reference.md"
    output_path.write_text(generate_reference(), encoding="utf-8")
