"""Record timm's top probabilities for seeded images. With timm installed: python record_timm_outputs.py"""

import json
from pathlib import Path

import numpy as np
from PIL import Image

MODEL_NAMES = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
)
FIXTURE_PATH = Path(__file__).parents[1] / "fixtures" / "timm_probabilities.json"
TOP_COUNT = 5


def create_images():
    """Two (H, W, 3) images of random colored squares: one of the models' input size, and one that needs resizing."""
    rng = np.random.RandomState(0)
    images = []
    for grid_size in (7, 7), (9, 13):
        colors = rng.randint(0, 256, (*grid_size, 3)).astype(np.uint8)
        images.append(colors.repeat(32, axis=0).repeat(32, axis=1))
    return images


def record_model(name):
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    to_tensor, normalize = transform.transforms[-2:]
    exact_image, large_image = map(Image.fromarray, create_images())
    batch = torch.stack([normalize(to_tensor(exact_image)), transform(large_image)])
    with torch.no_grad():
        top = model(batch).softmax(dim=1).topk(TOP_COUNT)
    return {"classes": top.indices.tolist(), "probabilities": top.values.double().round(decimals=7).tolist()}


if __name__ == "__main__":
    lines = [f' "{name}": {json.dumps(record_model(name))}' for name in MODEL_NAMES]
    FIXTURE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
