"""ResNet-18 beside PyTorch: prediction, and training a new head. python benchmarks/pretrained.py

PyTorch runs the same architecture with random weights, in channels-last memory, in evaluation mode and without
gradients in the frozen layers. Both get uint8 images of 224×224.
"""

import numpy as np
import torch
from timing import print_machine_info, print_timings, time_interleaved
from torch import nn

import mltoolkit as mt

TORCH_BATCH_SIZE = 16


class BasicBlock(nn.Module):
    def __init__(self, input_channels, channels, stride):
        super().__init__()
        self.body = nn.Sequential(
            *create_convolution(input_channels, channels, 3, stride),
            nn.ReLU(inplace=True),
            *create_convolution(channels, channels, 3, 1),
        )
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(*create_convolution(input_channels, channels, 1, stride))

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def create_convolution(input_channels, channels, size, stride):
    return [nn.Conv2d(input_channels, channels, size, stride, size // 2, bias=False), nn.BatchNorm2d(channels)]


def build_torch_backbone():
    layers = [*create_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    input_channels = 64
    for channels in 64, 128, 256, 512:
        layers += [BasicBlock(input_channels, channels, channels // input_channels), BasicBlock(channels, channels, 1)]
        input_channels = channels
    backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return backbone.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def compute_features(backbone, images):
    x = images.contiguous(memory_format=torch.channels_last).float()
    return backbone(x.sub_(114).div_(58))


def predict_with_torch(backbone, head, images):
    with torch.inference_mode():
        batches = torch.from_numpy(images).split(TORCH_BATCH_SIZE)
        return torch.cat([head(compute_features(backbone, batch)).softmax(1) for batch in batches])


def train_head_with_torch(backbone, images, labels, epochs):
    images = torch.from_numpy(images)
    labels = torch.from_numpy(labels)
    head = nn.Linear(512, 5)
    optimizer = torch.optim.Adam(head.parameters(), fused=True)
    for _ in range(epochs):
        for indices in torch.randperm(len(images)).split(TORCH_BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(compute_features(backbone, images[indices])), labels[indices]).backward()
            optimizer.step()


if __name__ == "__main__":
    print_machine_info()
    model = mt.load_pretrained("timm/resnet18.a1_in1k")
    backbone = build_torch_backbone()
    head = nn.Linear(512, 1000)
    images = np.random.default_rng(0).integers(0, 256, (500, 3, 224, 224), np.uint8)
    labels = np.arange(500) % 5

    implementations = {
        "mltoolkit": lambda: model.predict_proba(images[:64]),
        "PyTorch": lambda: predict_with_torch(backbone, head, images[:64]),
    }
    print_timings("prediction, 64 images", time_interleaved(implementations))

    def train_head():
        data = mt.Dataset(images, labels, task="classification", validation=0, test=0)
        mt.train(model, data, train_last=1, epochs=10, batch_size=TORCH_BATCH_SIZE)

    implementations = {"mltoolkit": train_head, "PyTorch": lambda: train_head_with_torch(backbone, images, labels, 10)}
    seconds = time_interleaved(implementations, round_count=1, warm_up=False)  # PyTorch takes minutes
    print_timings("train_last=1, 500 images, 10 epochs", seconds)
