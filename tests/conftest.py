import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    """The directory of public datasets, laid out as in docs/datasets.md."""
    default = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("PHYTOLENS_DATA", default))
    if not directory.is_dir():
        pytest.skip("needs the public datasets: set PHYTOLENS_DATA to their directory")
    return directory
