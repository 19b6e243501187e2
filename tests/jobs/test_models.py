import subprocess
import sys

from phytolens import models
from phytolens.formats.model_file import list_bundled_models
from phytolens.networks.catalogue import NETWORKS
from tests.support.disc_sets import write_colour_model


def test_every_model_and_network_is_listed_without_torch():
    code = "import sys, phytolens; print(phytolens.models()); assert 'torch' not in sys.modules"
    listing = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    first_words = {line.split()[0] for line in listing.stdout.splitlines() if line}
    assert first_words >= {*NETWORKS, *list_bundled_models()}


def test_model_card_is_shown(tmp_path):
    text = str(models(write_colour_model(tmp_path / "a.onnx", gsd=0.2, card="# Own data")))
    assert "background, tree" in text and "0.2 m" in text and text.endswith("# Own data")
