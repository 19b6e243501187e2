import os
import subprocess
import sys

import numpy as np
import pytest

from phytolens.inference.model import load_model
from phytolens.inference.runtime import count_available_cores


@pytest.mark.skipif(count_available_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("name", ["crowns", "growth", "streets", "trees"])
def test_outputs_are_independent_of_worker_count(name):
    image = np.random.default_rng(0).integers(0, 256, (128, 160, 3), dtype=np.uint8)
    alone, shared = (load_model(name, workers=workers).runtime(image) for workers in (1, 2))
    assert alone.keys() == shared.keys()
    for output in alone:
        np.testing.assert_array_equal(alone[output], shared[output])


def test_job_sends_no_telemetry_and_imports_no_torch(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # OpenVINO keeps quiet where it sees that it is in CI, which would hide a leak.
    hiding = ("CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY")
    environment = {name: value for name, value in os.environ.items() if name not in hiding}
    script = "import sys, phytolens; phytolens.demo(); assert 'torch' not in sys.modules"
    environment["HOME"] = str(home)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "phytolens-demo" / "crowns.csv").exists()
    assert not list(home.iterdir())
