import runpy
from pathlib import Path

import pytest

pytest.importorskip("sentence_transformers")
hub = pytest.importorskip("huggingface_hub")


def test_the_planted_phrase_is_caught_and_shown():
    try:
        hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("the pretrained encoder cannot be downloaded")
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "planted_phrase.py"))
    assert names["suspect"][names["planted"]].all()
    assert names["suspect"].sum() <= len(names["planted"]) + 5
    assert names["before"] > 0.8
    assert names["after"] < 0.1
    assert names["PHRASE"] in names["guard"].report_.to_html()
