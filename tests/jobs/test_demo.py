import pytest
import shapely

import phytolens
from phytolens.core.errors import PhytolensError
from phytolens.formats.labels import read_labels
from phytolens.jobs.demo.scene import draw_scene


def test_scene_is_deterministic_with_disjoint_trees_in_bounds():
    scene = draw_scene(500, 400, seed=3)
    assert (scene.pixels == draw_scene(500, 400, seed=3).pixels).all()
    whole = shapely.union_all(scene.trees.outlines)
    assert len(scene.trees) > 5
    assert shapely.box(0, 0, 500, 400).contains(whole)
    assert whole.area == pytest.approx(shapely.area(scene.trees.outlines).sum(), rel=1e-3)


def test_bundled_model_finds_the_drawn_trees(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = phytolens.demo()
    directory = tmp_path / "phytolens-demo"
    assert result.matched > 0.85 * max(result.known, result.found)
    assert "drawn" in str(result)
    assert "phytolens crowns" in str(result)
    assert "scene is drawn" in (directory / "report.html").read_text(encoding="utf-8")
    assert len(read_labels(directory / "known-trees.csv").samples[0].objects) == result.known
    assert phytolens.demo().table.equals(result.table)


def test_user_file_is_not_overwritten(tmp_path):
    (tmp_path / "scene.tif").write_text("mine")
    with pytest.raises(PhytolensError, match="would be overwritten"):
        phytolens.demo(output=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
