import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from recipes import dense_training, growth, streets, streets_data  # noqa: E402


def test_set_loss_accepts_any_allowed_class_and_ignores_void():
    allowed = torch.zeros(1, 3, 16, 16, dtype=torch.bool)
    allowed[:, :2, :8] = True

    def compute_loss(predicted_class):
        scores = torch.zeros(1, 3, 16, 16)
        scores[:, predicted_class, :8] = 20
        return streets.compute_set_loss(scores, allowed).item()

    assert [compute_loss(0), compute_loss(1)] == pytest.approx([0, 0], abs=0.005)
    assert compute_loss(2) == pytest.approx(20 - np.log(2) + 0.5, abs=0.005)


def test_ade20k_vegetation_values(tmp_path):
    values = np.arange(151, dtype=np.uint8)
    cv2.imwrite(str(tmp_path / "mask.png"), values[None])
    labels = streets_data.LabelledPhoto(None, tmp_path / "mask.png", "park").read_labels()[0]
    is_vegetation = streets_data.select_labels(streets_data.VEGETATION)[labels]
    assert values[is_vegetation].tolist() == [5, 10, 18, 67, 73]
    assert values[labels == 0].tolist() == [0]


def test_flipped_crop_keeps_pixels_and_labels_aligned():
    sample = np.random.default_rng(0).integers(256, size=(12, 16, 4), dtype=np.uint8)
    positions = dense_training.transform_offsets(
        *dense_training.build_offsets(6, 4), np.zeros(1), np.array([[-1, 1]]), np.array([[8, 5]])
    )
    bank = dense_training.ImageBank([sample], 16)
    images, labels = bank.sample_crops(np.array([0]), positions, "zeros")
    actual = torch.cat([images * 255, labels], 1)[0].permute(1, 2, 0).cpu()
    np.testing.assert_allclose(actual, sample[3:7, 10:4:-1], atol=1e-3)


def test_heat_map_peaks_at_the_centre_of_each_labelled_leaf():
    labels = np.zeros((60, 120), np.uint16)
    for label, x in ((2, 20), (3, 50), (growth.UNCOUNTED, 95)):
        cv2.circle(labels, (x, 30), 14, label, cv2.FILLED)
    heat = growth.encode_sample(np.zeros((60, 120, 3), np.uint8), labels)[..., 4]
    assert np.argwhere(heat >= 254).tolist() == [[30, 20], [30, 50]]
    assert np.array_equal(heat > 0, labels > growth.UNCOUNTED)
