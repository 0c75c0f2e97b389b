import runpy
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

pytest.importorskip("torch")
hub = pytest.importorskip("huggingface_hub")
SCRIPT = str(Path(__file__).parents[2] / "examples" / "similar_images.py")


@pytest.fixture
def run(tmp_path, monkeypatch):
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("the pretrained network cannot be downloaded")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
        return runpy.run_path(SCRIPT)

    yield run
    plt.close("all")


def test_the_svm_goes_by_colour_more_than_the_network_does(run):
    svm, network = run()["measured"].values()
    assert min(svm["accuracy"], network["accuracy"]) > 0.9
    assert svm["close in colour"] > 0.8
    assert svm["close in colour"] > network["close in colour"] + 0.1
    assert Path("similar_images.png").exists()


def test_a_folder_of_images_of_any_size_names_its_classes(run, tmp_path):
    rng = np.random.default_rng(0)
    for name, turns in (("rows", 0), ("columns", 1)):
        (tmp_path / "pictures" / name).mkdir(parents=True)
        (tmp_path / "pictures" / name / "notes.txt").write_text("not an image")
        for number in range(12):
            stripes = rng.integers(256, size=(30 + number, 1), dtype=np.uint8).repeat(40, axis=1)
            Image.fromarray(np.rot90(stripes, turns)).save(f"pictures/{name}/{number}.png")
    names = run("pictures")
    assert sorted(names["labels"]) == ["columns"] * 12 + ["rows"] * 12
    assert names["measured"]["Pretrained ResNet-18"]["accuracy"] == 1
