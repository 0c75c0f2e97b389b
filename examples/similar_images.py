"""Which training images shape a prediction: those of like colour, or those of like content?

python examples/similar_images.py [FOLDER]

FOLDER holds one subfolder of images for each class. The default is randomly tinted digits.
Needs torch, huggingface-hub and safetensors, and downloads a 47 MB network on first use.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize, scale
from sklearn.svm import SVC
from torch.nn import functional as F

from poisonguard import Influence
from poisonguard.report.plots import image_grid

SIZE, TOP = (64, 64), 5


def from_folder(folder):
    known = Image.registered_extensions()
    paths = sorted(path for path in Path(folder).glob("*/*") if path.suffix.lower() in known)
    if len({path.parent for path in paths}) < 2:
        sys.exit(f"{folder} must hold a subfolder of images for each of two or more classes.")
    images = [ImageOps.fit(Image.open(path).convert("RGB"), SIZE) for path in paths]
    return np.array(images) / 255, np.array([path.parent.name for path in paths])


def tinted_digits():
    digits = load_digits(n_class=4)
    blurred = [Image.fromarray(np.pad(each, 1)).resize(SIZE) for each in digits.images]
    ink = (np.array(blurred) / 3 - 2).clip(0, 1)
    tints = np.random.default_rng(0).uniform(0.1, 1, (len(ink), 1, 1, 3))
    return (0.4 + 0.6 * ink[..., None]) * tints, digits.target


def resnet18(images):
    """The 512 features before the last layer, computed from the published weights."""
    w = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def layer(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    def features(x):
        x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1)):
            halves = f"{block}.downsample.0.weight" in w
            skip = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
            x = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
            x = (layer(x, f"{block}.conv2", f"{block}.bn2") + skip).relu()
        return x.mean(dim=(2, 3))

    pixels = torch.tensor((images - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    return torch.cat([features(x) for x in pixels.float().permute(0, 3, 1, 2).split(64)]).numpy()


def closeness(looks, strongest):
    """How near a test image is to its strongest images, ranked among its class's test images."""
    distances, ranks = cdist(looks[test], looks[train]), np.empty((len(test), len(train)))
    for own in labels[test] == np.unique(labels[test])[:, None]:
        ranks[own] = (rankdata(-distances[own], axis=0) - 0.5) / own.sum()
    return np.take_along_axis(ranks, strongest, axis=1).mean()


images, labels = from_folder(sys.argv[1]) if sys.argv[1:] else tinted_digits()
train, test = train_test_split(np.arange(len(labels)), stratify=labels, random_state=0)
colours = images.mean(axis=(1, 2))
shapes = scale(images.mean(axis=3).reshape(len(images), -1), axis=1)
models = {
    "RBF SVM on pixels": (SVC(), images[:, ::2, ::2].reshape(len(images), -1)),
    "Pretrained ResNet-18": (LogisticRegression(C=100), normalize(resnet18(images))),
}

figure, axes = plt.subplots(2, figsize=(7, 5.6), layout="constrained")
measured = {}
print(f"The {TOP} images that push each prediction up most. Closeness is 50% by chance.")
for ax, (name, (model, X)) in zip(axes, models.items(), strict=True):
    local = Influence(model.fit(X[train], labels[train]), X[train], labels[train]).local(X[test])
    strongest = np.argsort(-local)[:, :TOP]
    measured[name] = {
        "accuracy": model.score(X[test], labels[test]),
        "same class": (labels[train][strongest] == labels[test, None]).mean(),
        "close in colour": closeness(colours, strongest),
        "close in shape": closeness(shapes, strongest),
    }
    print(f"{name}:", ", ".join(f"{what} {share:.0%}" for what, share in measured[name].items()))
    image_grid(local[0], images[train], images[test[0]], labels=labels[train], top=TOP, ax=ax)
    ax.set_title(name, loc="left")
figure.savefig("similar_images.png", dpi=80)
