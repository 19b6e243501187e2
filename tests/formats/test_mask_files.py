import numpy as np
import pytest
from PIL import Image

from phytolens.formats.mask_files import build_mask_names, write_mask


def test_the_extension_is_kept_only_where_names_collide():
    names = ["a/b.jpg", "c/b.jpg", "c/B.tif", "d.1.jpeg"]
    assert build_mask_names(names) == ["a/b.png", "c/b.jpg.png", "c/B.tif.png", "d.1.png"]


def test_names_never_collide():
    pool = [stem + suffix for stem in ("a", "a.jpg", "a.jpg.png") for suffix in (".jpg", ".png")]
    random = np.random.default_rng(0)
    for _ in range(50):
        names = random.choice(pool, random.integers(1, 7), replace=False).tolist()
        assert len(set(build_mask_names(names))) == len(names)


@pytest.mark.parametrize(("max_id", "mode"), [(1, "P"), (255, "P"), (256, "I;16")])
def test_ids_round_trip(tmp_path, max_id, mode):
    ids = np.arange(600).reshape(20, 30) % (max_id + 1)
    write_mask(tmp_path / "a/x.png", ids, [(1, 2, 3), (4, 5, 6)])
    with Image.open(tmp_path / "a/x.png") as mask:
        assert mask.mode == mode
        assert np.array_equal(mask, ids)
