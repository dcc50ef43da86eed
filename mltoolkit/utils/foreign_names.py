"""Names from Keras, PyTorch and scikit-learn. They are not aliases: each raises an error that gives our name."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from mltoolkit.utils.validation import suggest_closest_match

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: What to write → the class or function names that other libraries use for it.
FOREIGN_NAMES = {
    "mt.Dense(units), which infers its input size": ("Linear", "LazyLinear"),
    "mt.Conv1d(filters, size)": ("Conv1D",),
    "mt.Conv2d(filters, size)": ("Conv2D", "LazyConv2d"),
    "mt.ConvTranspose2d(filters, size)": ("Conv2DTranspose",),
    "mt.DepthwiseConv2d(size)": ("DepthwiseConv2D",),
    "mt.DepthwiseConv2d(size), then mt.PointwiseConv2d(filters)": ("SeparableConv2D",),
    "mt.MaxPool1d(size)": ("MaxPooling1D", "MaxPool1D"),
    "mt.MaxPool2d(size)": ("MaxPooling2D", "MaxPool2D"),
    "mt.AvgPool2d(size)": ("AveragePooling2D", "AvgPool2D"),
    "mt.GlobalAvgPool()": ("GlobalAveragePooling1D", "GlobalAveragePooling2D", "AdaptiveAvgPool2d"),
    "mt.GlobalMaxPool()": ("GlobalMaxPooling1D", "GlobalMaxPooling2D", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d"),
    "mt.Upsample(size)": ("UpSampling2D",),
    "mt.BatchNorm()": ("BatchNorm1d", "BatchNorm2d", "BatchNormalization"),
    "mt.LayerNorm()": ("LayerNormalization",),
    "mt.GroupNorm(groups)": ("GroupNormalization",),
    "mt.InstanceNorm()": ("InstanceNorm1d", "InstanceNorm2d"),
    "mt.RNN(units)": ("SimpleRNN",),
    "mt.SelfAttention(heads)": ("MultiheadAttention", "MultiHeadAttention"),
    "mt.TransformerBlock(heads)": ("TransformerEncoderLayer",),
    "mt.Reshape(...)": ("Unflatten",),
    "mt.SiLU()": ("Swish",),
    "an activation layer, such as mt.ReLU()": ("Activation",),
    "a subclass of mt.Layer with a forward method": ("Module", "Lambda"),
    "self.add_param(name, value) in a layer's build method": ("Parameter",),
    "mt.CrossEntropy()": ("CrossEntropyLoss", "NLLLoss", "CategoricalCrossentropy", "SparseCategoricalCrossentropy"),
    "mt.BinaryCrossEntropy()": ("BCELoss", "BCEWithLogitsLoss", "BinaryCrossentropy"),
    "mt.MSE()": ("MSELoss", "MeanSquaredError"),
    "mt.MAE()": ("L1Loss", "MeanAbsoluteError"),
    "mt.Huber()": ("HuberLoss", "SmoothL1Loss"),
    "mt.Hinge()": ("MultiMarginLoss", "CategoricalHinge"),
    "mt.GaussianNLL()": ("GaussianNLLLoss",),
    "schedule=mt.StepDecay(every, gamma)": ("StepLR",),
    "schedule=mt.ExponentialDecay(gamma)": ("ExponentialLR",),
    "schedule=mt.CosineDecay()": ("CosineAnnealingLR",),
    "schedule=mt.WarmRestarts(every)": ("CosineAnnealingWarmRestarts", "CosineDecayRestarts"),
    "schedule=mt.OneCycle()": ("OneCycleLR",),
    "schedule=mt.ReduceOnPlateau()": ("ReduceLROnPlateau",),
    "schedule= with a function of the epoch": ("LambdaLR", "LearningRateScheduler"),
    "mt.train(..., patience=5)": ("EarlyStopping",),
    'mt.train(..., checkpoint="run.safetensors")': ("ModelCheckpoint",),
    "mt.Dataset(x, y), which also splits and scales": ("TensorDataset", "train_test_split", "StandardScaler"),
    "mt.train(..., batch_size=32)": ("DataLoader",),
    "mt.train(model, data)": ("fit",),
    "mt.load(path)": ("load_model",),
    "mt.train(..., seed=0)": ("manual_seed",),
    "mt.Classifier(mt.mlp(64))": ("MLPClassifier",),
    "mt.Regressor(mt.mlp(64))": ("MLPRegressor",),
    "mt.compare(model, data, folds=5)": ("cross_val_score", "KFold", "GridSearchCV"),
    "the top-level names, such as mt.Dense, mt.MSE and mt.Adam": ("layers", "losses", "optimizers"),
}

#: A method of another library's models → what to write.
FOREIGN_METHODS = {
    "compile": "Pass optimizer= and loss= to mt.train(model, data).",
    "fit": "Use run = mt.train(model, mt.Dataset(x, y)).",
    "predict": "mt.train returns the trained copy. Use run.predict(x).",
    "evaluate": "mt.train returns the trained copy. Use run.evaluate().",
    "save": "mt.train returns the trained copy. Use run.save(path).",
    "summary": "Use mt.summary(model, data).",
    "add": "Pass all layers at once, as in mt.Sequential(*layers).",
    "parameters": "An optimizer needs no parameter list. The trained weights are in run.model.weights().",
}

#: Another library's string for a loss → ours.
FOREIGN_LOSS_NAMES = {
    "mean_squared_error": "mse",
    "squared_error": "mse",
    "mean_absolute_error": "mae",
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
    "log_loss": "cross_entropy",
    "binary_crossentropy": "binary_cross_entropy",
}

#: Our initializer → other libraries' strings for an initializer of the same variance.
FOREIGN_INITIALIZER_NAMES = {
    "he": ("he_normal", "he_uniform", "kaiming", "kaiming_normal", "kaiming_uniform"),
    "glorot": ("glorot_uniform", "glorot_normal", "xavier", "xavier_uniform", "xavier_normal"),
    "lecun": ("lecun_normal", "lecun_uniform"),
}

#: Our keyword → other libraries' keywords for it. It is suggested only to a caller that accepts it.
FOREIGN_KEYWORDS = {
    "lr": ("learning_rate", "learning_rate_init", "initial_learning_rate"),
    "eps": ("epsilon",),
    "betas": ("beta_1", "beta_2", "beta1", "beta2"),
    "alpha": ("rho",),
    "weight_decay": ("alpha", "l2"),
    "nesterov": ("nesterovs_momentum",),
    "units": ("out_features", "hidden_size"),
    "filters": ("out_channels",),
    "size": ("kernel_size", "pool_size", "scale_factor"),
    "stride": ("strides",),
    "dilation": ("dilation_rate",),
    "bias": ("use_bias",),
    "init": ("kernel_initializer",),
    "rate": ("p",),
    "slope": ("negative_slope", "alpha"),
    "groups": ("num_groups",),
    "heads": ("num_heads", "nhead"),
    "axis": ("dim",),
    "multiplier": ("depth_multiplier",),
    "sequences": ("return_sequences",),
    "tokens": ("num_embeddings", "input_dim", "vocab_size"),
    "width": ("embedding_dim", "output_dim"),
    "every": ("step_size", "T_0"),
    "epochs": ("max_iter", "num_epochs", "n_epochs", "max_epochs", "T_max"),
    "optimizer": ("solver",),
    "loss": ("criterion", "loss_fn"),
    "schedule": ("scheduler", "lr_scheduler"),
    "seed": ("random_state",),
    "patience": ("early_stopping", "n_iter_no_change"),
    "min_delta": ("tol",),
    "clip": ("clipnorm", "max_norm", "max_grad_norm"),
    "test": ("test_size",),
    "validation": ("validation_split", "validation_fraction", "validation_data"),
}

#: What to do instead → keywords that have no counterpart in the same call.
RELOCATED_KEYWORDS = {
    "Layers infer their input size from the data, so remove it.": (
        *("in_features", "in_channels", "input_size", "input_shape", "input_dim", "input_length"),
        *("num_features", "num_channels", "normalized_shape"),
    ),
    "An activation is a layer of its own, as in mt.Sequential(mt.Dense(32), mt.ReLU()).": ("activation",),
    "Sequences are always shaped (samples, time steps, features), so remove it.": ("batch_first",),
    "Stack several layers, with sequences=True on all but the last.": ("num_layers",),
    "Pass the sizes as positional arguments, as in mt.mlp(64, 64).": ("hidden_layer_sizes",),
    "Pass weight_decay= to the optimizer.": ("kernel_regularizer", "weight_decay", "alpha"),
    "Pass it to the optimizer, as in mt.SGD(momentum=0.9).": ("momentum",),
    "An optimizer needs no parameter list, so remove it.": ("params",),
    "The loss finds out whether the model ends in Softmax or Sigmoid, so remove it.": ("from_logits",),
    "Pass class_weight= to mt.train.": ("weight", "pos_weight"),
    "Pass clip= to mt.train.": ("clipnorm",),
    "Pass progress=True or progress=False to mt.train.": ("verbose",),
    "Pass validation= to mt.Dataset, as a fraction or a pair (x, y).": ("validation_split", "validation_data"),
    "Pass sample_weight= to mt.Dataset.": ("sample_weight",),
    "The split of classes is always stratified, so remove it.": ("stratify",),
}

#: A part of the error that a PyTorch tensor idiom raises on an array → what to write.
FOREIGN_TENSOR_IDIOMS = {
    "attribute 'permute'": "x.transpose(axes) for x.permute(axes)",
    "attribute 'unsqueeze'": "np.expand_dims(x, axis) for x.unsqueeze(axis)",
    "attribute 'detach'": "mt.stop_gradient(x) for x.detach()",
    "attribute 'clamp'": "np.clip(x, low, high) for x.clamp(low, high)",
    "attribute 'pow'": "x**exponent for x.pow(exponent)",
    "attribute 'abs'": "np.abs(x) for x.abs()",
    "attribute 'exp'": "np.exp(x) for x.exp()",
    "attribute 'clone'": "x.copy() for x.clone()",
    "attribute 'contiguous'": "x for x.contiguous()",
    "keyword argument 'dim'": "axis= for dim=",
    "keyword argument 'keepdim'": "keepdims= for keepdim=",
    "'int' object is not callable": "x.shape[0] for x.size(0)",
    "must be a sub-type of ndarray": "x.reshape(shape) for x.view(shape)",
}


@contextmanager
def explain_tensor_errors(method_name: str) -> Iterator[None]:
    """Within the block, the error of a PyTorch tensor idiom becomes one that gives the numpy equivalent."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        for fragment, advice in FOREIGN_TENSOR_IDIOMS.items():
            if fragment in str(error) and advice not in str(error):
                message = f"{str(error).rstrip('.')}. {method_name} gets numpy arrays: write {advice}."
                raise type(error)(message) from error
        raise


def describe_missing_name(name: str, public_names: Iterable[str]) -> str:
    """The message for ``mt.<name>``, which does not exist."""
    message = f"module 'mltoolkit' has no attribute {name!r}."
    for replacement, foreign_names in FOREIGN_NAMES.items():
        if name in foreign_names:
            return f"{message} Use {replacement}."
    return message + suggest_closest_match(name, public_names)


def suggest_keyword(name: str, accepted_names: Collection[str]) -> str:
    """A sentence that says what to write in place of the keyword ``name``, or "" if nothing is known."""
    for keyword, foreign_keywords in FOREIGN_KEYWORDS.items():
        if name in foreign_keywords and keyword in accepted_names:
            return f" Use {keyword}=."
    for advice, foreign_keywords in RELOCATED_KEYWORDS.items():
        if name in foreign_keywords:
            return f" {advice}"
    return suggest_closest_match(name, accepted_names)


@cache
def _get_keyword_names(function: Callable[..., object]) -> list[str] | None:
    """None if ``function`` accepts any keyword."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return None
    names = [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_POSITIONAL]
    return [name for name in names if name != "self"]


def check_keywords(caller_name: str, function: Callable[..., object], keywords: Iterable[str]) -> None:
    """Raise TypeError for a keyword that ``function`` does not accept."""
    accepted_names = _get_keyword_names(function)
    if accepted_names is None:
        return
    for name in keywords:
        if name not in accepted_names:
            raise TypeError(
                f"{caller_name} has no argument {name!r}.{suggest_keyword(name, accepted_names)} "
                f"Its keywords are: {', '.join(accepted_names)}."
            )


def explain_unknown_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A decorator that applies ``check_keywords`` to each call."""
    caller_name = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        check_keywords(caller_name, function, kwargs)
        return function(*args, **kwargs)

    return call_function
