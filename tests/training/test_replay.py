import time

import pytest

torch = pytest.importorskip("torch")

from edge_tracker.models.batch import Batch
from edge_tracker.training.replay import open_replay_buffer

ROW_COUNT, CROP_SIZE, TARGET_X = 32, 8, 2.5
CPU = torch.device("cpu")


def create_batch(value):
    """Each crop has one column of `value`, at the labelled position."""
    crops = torch.zeros(ROW_COUNT, CROP_SIZE, CROP_SIZE, 3, dtype=torch.uint8)
    crops[:, :, int(CROP_SIZE / 2 + TARGET_X)] = value
    fields = dict.fromkeys(Batch._fields, torch.zeros(0))
    centres = torch.tensor([[TARGET_X, 1.0]] * ROW_COUNT)
    fields |= {"template": crops, "search": crops, "noisy_search": crops[:4]}
    return Batch(**fields | {"centre": centres, "mask_centre": centres})


def test_buffer_samples_latest_batches_and_mirrors_labels_with_images():
    torch.manual_seed(0)
    with open_replay_buffer(map(create_batch, range(1, 6)), 2, CPU) as buffer:
        batch_count = 0
        while batch_count < 5:
            batch_count += buffer.refill()
            time.sleep(0.01)
        batch = buffer.sample_batch()
    values, columns = batch.search[:, 0, :, 0].max(1)
    assert set(values.tolist()) == {4, 5}
    assert set(batch.centre[:, 0].tolist()) == {-TARGET_X, TARGET_X}
    assert (columns + 0.5 - CROP_SIZE / 2).equal(batch.centre[:, 0])
    assert batch.noisy_search.equal(batch.search[:4])


def test_buffer_raises_loader_error():
    with open_replay_buffer((1 / 0 for _ in range(1)), 2, CPU) as buffer:  # noqa: SIM117
        with pytest.raises(ZeroDivisionError):
            buffer.refill()
