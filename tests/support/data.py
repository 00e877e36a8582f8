"""Synthetic images, videos and clips, written in each data set's layout."""

import cv2
import numpy as np

LAYOUTS = ["otb", "gtot", "rgbt234", "lasher", "vtuav", "vot", "vot-rgbt", "got10k", "lasot"]

_GTOT_FILES = ("groundTruth_v.txt", "groundTruth_i.txt")
_RGBT_FILES = ("visible.txt", "infrared.txt", "init.txt")
_VOT_FILE = "groundtruth.txt"


def write_file(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        cv2.imwrite(str(path), content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_rows(table, separator=","):
    return "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in table)


def create_blob(seed, centre=(100, 100)):
    """Return a coloured ellipse on a noise background, and its mask."""
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(90, 140, (20, 20, 3), np.uint8), (200, 200))
    axes = rng.integers(12, 24, 2).tolist()
    mask = cv2.ellipse(np.zeros((200, 200), np.uint8), centre, axes, 0, 0, 360, 255, -1)
    image[mask > 0] = rng.permutation([0, 255, rng.integers(256)])
    return image, mask


def create_thermal_frame(mask):
    return mask // 2 + 70


def write_blobs(root, image_count=12):
    for seed in range(image_count):
        image, mask = create_blob(seed)
        contents = {"images": image, "masks": mask, "thermal": create_thermal_frame(mask)}
        for directory, content in contents.items():
            write_file(root / directory / f"{seed}.png", content)
    return root


def create_blob_sequence(seed=0, count=12):
    """Return frames, thermal frames and boxes."""
    frames, masks = zip(
        *(create_blob(seed, (70 + 3 * n, 90 + n)) for n in range(count)), strict=True
    )
    boxes = np.array(list(map(cv2.boundingRect, masks)), float)
    return frames, list(map(create_thermal_frame, masks)), boxes


def write_clip(directory, layout, frames, thermal, boxes):
    x, y, w, h = boxes.T
    colour_directory, thermal_directory, files = {
        "otb": ("img", None, {"groundtruth_rect.txt": format_rows(boxes, "\t")}),
        "gtot": (
            "v",
            "i",
            dict.fromkeys(_GTOT_FILES, format_rows(np.c_[x, y, x + w, y + h], " ") + "\n"),
        ),
        "rgbt234": ("visible", "infrared", dict.fromkeys(_RGBT_FILES, format_rows(boxes))),
        "lasher": ("visible", "infrared", dict.fromkeys(_RGBT_FILES, format_rows(boxes))),
        "vtuav": ("rgb", "ir", dict.fromkeys(("rgb.txt", "ir.txt"), format_rows(boxes[::10], " "))),
        "vot": (".", None, {_VOT_FILE: format_rows(np.c_[x, y + h, x, y, x + w, y, x + w, y + h])}),
        "vot-rgbt": ("color", "ir", {_VOT_FILE: format_rows(boxes)}),
        "got10k": (".", None, {_VOT_FILE: format_rows(boxes), "absence.label": "0\n1\n"}),
        "lasot": ("img", None, {_VOT_FILE: format_rows(boxes), "out_of_view.txt": "0,1,0"}),
    }[layout]
    for number, (frame, thermal_frame) in enumerate(zip(frames, thermal, strict=True), 1):
        write_file(directory / colour_directory / f"{number}.png", frame)
        if thermal_directory:
            write_file(directory / thermal_directory / f"{number + 95}i.png", thermal_frame)
    for name, text in files.items():
        write_file(directory / name, text)
    return directory


def write_video(path, frames, codec="MJPG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    size, is_colour = frames[0].shape[1::-1], frames[0].ndim == 3
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, size, is_colour)
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path
