"""NanoTrack v3 (Honglin Chu) on ONNX Runtime, since OpenCV cannot load its graphs."""

import numpy as np
import onnx

from edge_tracker.core.boxes import compute_context_size, create_centred_box, get_centre
from edge_tracker.core.crops import CropTransform, crop_image

# The settings of its configv3.yaml.
TEMPLATE_SIZE, SEARCH_SIZE, GRID_SIZE, STRIDE = 127, 255, 15, 16
WINDOW_WEIGHT, SIZE_PENALTY, SIZE_RATE, MIN_BOX_SIZE = 0.455, 0.138, 0.348, 10

CELL_CENTRES = (np.indices((GRID_SIZE, GRID_SIZE))[::-1].reshape(2, -1) - GRID_SIZE // 2) * STRIDE
WINDOW = np.outer(np.hanning(GRID_SIZE), np.hanning(GRID_SIZE)).ravel()


def open_session(model):
    import onnxruntime  # After edge_tracker, which disables its telemetry.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class NanoTrackV3:
    """Has the `init` and `update` of an OpenCV tracker."""

    def __init__(self, directory):
        backbone = onnx.load(directory / "nanotrack_backbone.onnx")
        # The file fixes the search crop's size, but templates use the same backbone.
        for tensor in (*backbone.graph.input, *backbone.graph.output):
            tensor.type.tensor_type.ClearField("shape")
        self.backbone = open_session(backbone)
        self.head = open_session(onnx.load(directory / "nanotrack_head.onnx"))

    def init(self, frame, box):
        self.centre, self.size = np.array(get_centre(box)), np.array(box[2:], float)
        self.padding_value = frame.mean()
        self.template, _ = self.encode_crop(frame, TEMPLATE_SIZE)

    def update(self, frame):
        features, scale = self.encode_crop(frame, SEARCH_SIZE)
        logits, distances = self.head.run(None, {"input1": self.template, "input2": features})
        scores = 1 / (1 + np.exp(logits[0, 0] - logits[0, 1]).ravel())
        before, after = distances.reshape(2, 2, -1)
        offsets, sizes = (CELL_CENTRES + (after - before) / 2) * scale, (before + after) * scale
        half_perimeters = sizes.sum(0) / 2
        size_ratios = np.sqrt((sizes + half_perimeters).prod(0)) / (scale * TEMPLATE_SIZE)
        aspect_ratios = sizes[0] / sizes[1] * self.size[1] / self.size[0]
        changes = np.exp(np.abs(np.log([size_ratios, aspect_ratios])).sum(0))
        scores = scores * np.exp(SIZE_PENALTY * (1 - changes))
        index = np.argmax(scores + WINDOW_WEIGHT * (WINDOW - scores))
        frame_size = frame.shape[1::-1]
        self.centre = np.clip(self.centre + offsets[:, index], 0, frame_size)
        size = self.size + SIZE_RATE * scores[index] * (sizes[:, index] - self.size)
        self.size = np.clip(size, MIN_BOX_SIZE, frame_size)
        return True, create_centred_box(*self.centre, *self.size)

    def encode_crop(self, frame, size):
        """Return the features around the target, and the frame pixels to a crop pixel."""
        scale = compute_context_size(*self.size) / TEMPLATE_SIZE
        transform = CropTransform.from_scale(*self.centre, scale)
        crop = crop_image(frame, transform, size, padding_value=self.padding_value)
        planes = crop.transpose(2, 0, 1)[None].astype(np.float32, order="C")
        return self.backbone.run(None, {"input": planes})[0], scale
