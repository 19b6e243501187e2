from functools import partial

import pytest

from tests.support.growth_runs import run_growth, write_plant_model


@pytest.fixture(scope="session")
def plant_model(tmp_path_factory):
    return write_plant_model(tmp_path_factory.mktemp("model") / "plants.onnx")


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def run(tmp_path, plant_model):
    return partial(run_growth, output=tmp_path / "out", model=plant_model)
