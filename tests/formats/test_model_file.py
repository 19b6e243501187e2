import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import read_spec, resolve_model, write_model

SPEC = ModelSpec("detector", "boxes", ("Tanne", "银杏"), {"width": 8}, gsd=0.15, card="# A card")

VERSION_1 = """{"format_version": 1, "network": "detector", "task": "boxes", "classes": ["Tree"],
"options": {"outlines": true}, "mean": [1, 2, 3], "std": [4, 5, 6], "gsd": 0.15, "source_gsd": 0.1,
"max_gsd": 0.6, "image_side": null, "side_limits": null, "stride": 32, "fixed_side": null,
"threshold": 0.31, "nms_iou": 0.25, "part_classes": [], "precision": "int8", "card": "x"}"""


def graph():
    weight = numpy_helper.from_array(np.ones(300, np.float32), "weight")
    return helper.make_model(helper.make_graph([], "empty", [], [], [weight]))


def with_metadata(path, text):
    model = graph()
    helper.set_model_props(model, {"phytolens": text})
    onnx.save(model, path)
    return path


def test_spec_round_trips(tmp_path):
    write_model(tmp_path / "m.onnx", graph(), SPEC)
    assert read_spec(tmp_path / "m.onnx") == SPEC


def test_version_1_opens(tmp_path):
    spec = read_spec(with_metadata(tmp_path / "m.onnx", VERSION_1))
    assert (spec.classes, spec.threshold, spec.options) == (("Tree",), 0.31, {"outlines": True})


def test_later_version_error_suggests_upgrade(tmp_path):
    later = json.dumps(json.loads(VERSION_1) | {"format_version": 99, "new": 1})
    with pytest.raises(InputError, match="Upgrade"):
        read_spec(with_metadata(tmp_path / "m.onnx", later))


def test_invalid_file_error_includes_path(tmp_path):
    path = tmp_path / "m.onnx"
    write_model(path, graph(), SPEC)
    for content in (path.read_bytes()[:500], b"text", graph().SerializeToString()):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"m\.onnx is not a phytolens model"):
            read_spec(path)


def test_external_data_is_rejected(tmp_path):
    path = with_metadata(tmp_path / "m.onnx", VERSION_1)
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="other files"):
        read_spec(path)


def test_unknown_model_name_raises():
    with pytest.raises(InputError, match="no such model file"):
        resolve_model("someone/some-model")
