"""The examples of docs/gallery.md in PyTorch.

Each function takes the example's Dataset, prepares its arrays, and returns a function from a seed to the test score.
"""

import numpy as np
import torch
from peers import build_torch_mlp
from torch import nn
from torch.nn import functional


def get_inputs(data, split):
    return torch.from_numpy(data.inputs.transform(data.encoded[split.rows], np.float32))


def get_targets(split, dtype):
    return torch.from_numpy(np.asarray(split.y, dtype))


def train_network(network, x, y, loss_function, epochs, lr=1e-3, initializer=nn.init.xavier_uniform_):
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d):
            initializer(module.weight)
            nn.init.zeros_(module.bias)
    optimizer = torch.optim.Adam(network.parameters(), lr, fused=True)
    for _ in range(epochs):
        permutation = torch.randperm(len(x))
        for x_batch, y_batch in zip(x[permutation].split(32), y[permutation].split(32), strict=True):
            optimizer.zero_grad()
            loss_function(network(x_batch), y_batch).backward()
            optimizer.step()
    return network.requires_grad_(False)


def prepare_regression(data, create_network, epochs, lr=1e-3):
    """The score is the mean absolute error in the target's units."""
    x = get_inputs(data, data.train)
    test_x = get_inputs(data, data.test)
    y = get_targets(data.train, np.float32).reshape(-1, 1)
    test_y = get_targets(data.test, np.float32).reshape(-1, 1)

    def compute_score(seed):
        torch.manual_seed(seed)
        network = train_network(create_network(x.shape[-1]), x, (y - y.mean()) / y.std(), nn.MSELoss(), epochs, lr)
        return (network(test_x) * y.std() + y.mean() - test_y).abs().mean().item()

    return compute_score


def prepare_classification(data, train_classifier, get_x=get_inputs, score_predictions=None):
    """``train_classifier(x, y)`` returns a trained network. The default score is the accuracy."""
    x = get_x(data, data.train).flatten(1)
    test_x = get_x(data, data.test).flatten(1)
    y = get_targets(data.train, np.int64)
    test_y = get_targets(data.test, np.int64)

    def compute_score(seed):
        torch.manual_seed(seed)
        outputs = train_classifier(x, y)(test_x)
        if score_predictions:
            return score_predictions(outputs, test_y).item()
        return (outputs.argmax(1) == test_y).float().mean().item()

    return compute_score


def prepare_folds(data):
    folds = [
        prepare_regression(fold, lambda size: build_torch_mlp(size, 64, 64, 1), 100) for fold in data.create_folds(5)
    ]
    return lambda seed: float(np.mean([compute_score(seed) for compute_score in folds]))


def prepare_rare_class(data):
    def train_classifier(x, y):
        loss_function = nn.CrossEntropyLoss(weight=len(y) / (2 * y.bincount()))
        return train_network(build_torch_mlp(10, 32, 2), x, y, loss_function, 20)

    def compute_balanced_accuracy(outputs, y):
        is_correct = (outputs.argmax(1) == y).float()
        return (is_correct[y == 0].mean() + is_correct[y == 1].mean()) / 2

    return prepare_classification(data, train_classifier, score_predictions=compute_balanced_accuracy)


def prepare_multilabel(data):
    def train_classifier(x, y):
        return train_network(build_torch_mlp(64, 64, 3), x, y.float(), nn.BCEWithLogitsLoss(), 30)

    def compute_label_accuracy(outputs, y):
        return ((outputs > 0) == y).float().mean()

    return prepare_classification(data, train_classifier, score_predictions=compute_label_accuracy)


def prepare_autoencoder(data):
    x = get_inputs(data, data.train)
    test_x = get_inputs(data, data.test)
    y = get_targets(data.train, np.float32) / 255
    test_y = get_targets(data.test, np.float32)

    def compute_score(seed):
        torch.manual_seed(seed)
        encoder = [nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 4, 3, 2, 1), nn.ReLU()]
        decoder = [nn.ConvTranspose2d(4, 16, 2, 2), nn.ReLU(), nn.ConvTranspose2d(16, 1, 2, 2), nn.Sigmoid()]
        network = nn.Sequential(*encoder, *decoder).to(memory_format=torch.channels_last)
        train_network(network, x, y, nn.MSELoss(), 10, 0.01)
        return (255 * network(test_x) - test_y).abs().mean().item()

    return compute_score


class Forecaster(nn.Module):
    def __init__(self, feature_count):
        super().__init__()
        self.lstm = nn.LSTM(feature_count, 32, batch_first=True)
        self.head = nn.Linear(32, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class TextCNN(nn.Module):
    def __init__(self, token_count):
        super().__init__()
        self.embedding = nn.Embedding(token_count, 16)
        self.convolution = nn.Conv1d(16, 32, 3)
        self.head = nn.Linear(32, 2)

    def forward(self, x):
        return self.head(self.convolution(self.embedding(x).mT).relu().amax(2))


def prepare_text_cnn(data):
    def train_classifier(x, y):
        return train_network(TextCNN(int(data.source.max()) + 1), x, y, nn.CrossEntropyLoss(), 10, 0.003)

    return prepare_classification(data, train_classifier, get_x=lambda _, split: torch.from_numpy(split.x).long())


class WideAndDeep(nn.Module):
    def __init__(self, feature_count):
        super().__init__()
        self.deep = build_torch_mlp(feature_count, 30, 30)
        self.head = nn.Linear(feature_count + 30, 1)

    def forward(self, x):
        return self.head(torch.cat([x, self.deep(x).relu()], 1))


def prepare_distillation(data):
    def compute_soft_loss(logits, probabilities):
        return 16 * functional.cross_entropy(logits / 4, probabilities)

    def train_classifier(x, y):
        teacher = train_network(build_torch_mlp(64, 128, 10), x, y, nn.CrossEntropyLoss(), 20)
        return train_network(build_torch_mlp(64, 16, 10), x, (teacher(x) / 4).softmax(1), compute_soft_loss, 20, 0.01)

    return prepare_classification(data, train_classifier)


def prepare_deep_network(data):
    def train_classifier(x, y):
        for initializer in lambda weight: nn.init.normal_(weight, std=0.01), nn.init.kaiming_normal_:
            network = build_torch_mlp(64, *[32] * 20, 10)
            train_network(network, x, y, nn.CrossEntropyLoss(), 15, initializer=initializer)
        return network

    return prepare_classification(data, train_classifier)


class Snake(nn.Module):
    def __init__(self, feature_count):
        super().__init__()
        self.a = nn.Parameter(torch.ones(feature_count))

    def forward(self, x):
        return x + torch.sin(self.a * x) ** 2 / self.a


def create_snake_network(feature_count):
    return nn.Sequential(nn.Linear(feature_count, 64), Snake(64), nn.Linear(64, 1))


PEERS = {
    "K-fold cross-validation": prepare_folds,
    "A rare class": prepare_rare_class,
    "Multi-label classification": prepare_multilabel,
    "A convolutional autoencoder": prepare_autoencoder,
    "An LSTM forecast": lambda data: prepare_regression(data, Forecaster, 15, 0.003),
    "A text CNN": prepare_text_cnn,
    "Wide and deep": lambda data: prepare_regression(data, WideAndDeep, 10),
    "Distillation": prepare_distillation,
    "Initialization in a 20-layer network": prepare_deep_network,
    "A layer with only `forward`": lambda data: prepare_regression(data, create_snake_network, 100),
}
