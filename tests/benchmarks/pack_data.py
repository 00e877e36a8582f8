"""Packs public data sets into a compact training set and a fixed held-out validation set.

    python tests/benchmarks/pack_data.py pack SOURCES DATA  # 1.2 GB; videos are not decoded.
    python tests/benchmarks/pack_data.py decode DATA        # Replaces videos with JPEG frames.

`pack` writes the validation clips to DATA/validation, and no frame of theirs anywhere else.
It needs SciPy, and these directories in SOURCES:

    ActionTubes     jhmdb_annot.mat
    coco            images/ and labels/ (YOLO format) of train2017
    DAVIS           JPEGImages/480p and Annotations/480p of DAVIS 2016
    drone-labels    thermal/ and visible/, with frame,class,x,y,w,h rows for Halmstad
    DUTS-TR         DUTS-TR-Image/ and DUTS-TR-Mask/
    Halmstad        Video_IR/ and Video_V/
    HIT-UAV         JPEGImages/ and Annotations/ of normal_xml
    JHMDB           ACTION/NAME.avi
    MOT             SEQUENCE/img1/ and SEQUENCE/gt/gt.txt
    MSRS            train/ and test/
    UCF-101         Basketball/ and BasketballDunk/
    UCF101-Annots   finalAnnots.mat
    ucfaction       ACTION/NUMBER/, each with an AVI file and gt/
    VisDrone        images/ and annotations/ of VisDrone2019-DET-train
"""

import argparse
import json
import re
import shutil
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

COCO_IMAGE_COUNT, COCO_SCANNED_IMAGE_COUNT, COCO_IMAGE_SIZE = 18_000, 30_000, 256
VISDRONE_IMAGE_STEP, VISDRONE_CROP_SIZE = 3, 512
MAX_BOXES_PER_IMAGE = 12
MAX_VALIDATION_FRAMES = 120

VALIDATION_DAVIS = ("blackswan", "camel", "car-shadow", "dog", "parkour")
# The count of tracks to take from each sequence, longest first.
VALIDATION_MOT = {"TUD-Campus": 3, "KITTI-17": 2}
VALIDATION_UCF_SPORTS = (
    *("Riding-Horse-006", "Riding-Horse-009", "Running-007", "Running-008"),
    *("SkateBoarding-003", "SkateBoarding-004", "Walking-001", "Walking-006"),
)
VALIDATION_UCF101_GROUPS = (
    *("v_Basketball_g01", "v_Basketball_g02", "v_BasketballDunk_g01", "v_BasketballDunk_g02"),
)
VALIDATION_DRONE_COUNT = 4


def write_image(path, image, quality=85):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if path.suffix == ".jpg" else []
    if not cv2.imwrite(str(path), image, options):
        raise OSError(f"cannot write {path}")


def copy_file(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def resize_image(image, scale):
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def read_frames(video):
    capture = cv2.VideoCapture(str(video))
    while (frame := capture.read()[1]) is not None:
        yield frame


def write_coco_labels(path, boxes_by_name):
    images, annotations = [], []
    for index, (name, boxes) in enumerate(boxes_by_name.items()):
        images.append({"id": index, "file_name": name})
        annotations += [{"image_id": index, "bbox": np.round(x, 1).tolist()} for x in boxes]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    print(f"{path.parent.name}: {len(images)} images, {len(annotations)} boxes")


def write_video(directory, name, video, tracks):
    """Copy `video`, with a box file for `tracks`. A track maps a frame index to x, y, w, h."""
    copy_file(video, directory / f"{name}{video.suffix}")
    rows = [(i, target, *box) for target, track in enumerate(tracks) for i, box in track.items()]
    np.savetxt(directory / f"{name}.txt", rows, "%g", ",")


def write_validation_clip(output, name, frames, track, step=1):
    """Write the labelled frames in OTB's layout."""
    indices = sorted(track)[::step][:MAX_VALIDATION_FRAMES]
    directory = output / "validation" / name
    for index, frame in enumerate(frames):
        if index in indices:
            write_image(directory / "img" / f"{index:05}.jpg", frame, 95)
    np.savetxt(directory / "groundtruth_rect.txt", [track[i] for i in indices], "%g", ",")


def pack_coco(sources, output):
    boxes_by_name = {}
    for image in sorted((sources / "coco/images").glob("*.jpg"))[:COCO_SCANNED_IMAGE_COUNT]:
        labels = sources / "coco/labels" / f"{image.stem}.txt"
        if not labels.exists() or len(boxes_by_name) == COCO_IMAGE_COUNT:
            continue
        boxes = np.array(labels.read_text().split(), float).reshape(-1, 5)[:, 1:] * COCO_IMAGE_SIZE
        boxes[:, :2] -= boxes[:, 2:] / 2
        sizes = boxes[:, 2:]
        # A box that fills the image has no context, and a tiny one has no detail at this size.
        boxes = boxes[(sizes.min(1) >= 12) & (sizes.prod(1) >= 24**2) & (sizes.max(1) <= 210)]
        if len(boxes):
            boxes_by_name[image.name] = boxes[:6]
            copy_file(image, output / "COCO/train2017" / image.name)
    write_coco_labels(output / "COCO/boxes.json", boxes_by_name)


def pack_duts(sources, output):
    shutil.copytree(sources / "DUTS-TR/DUTS-TR-Image", output / "DUTS-TR/images")
    shutil.copytree(sources / "DUTS-TR/DUTS-TR-Mask", output / "DUTS-TR/masks")


def pack_visdrone(sources, output):
    """Keep one crop of each image, around a random object."""
    rng, boxes_by_name, size = np.random.default_rng(0), {}, VISDRONE_CROP_SIZE
    for path in sorted((sources / "VisDrone/images").glob("*.jpg"))[::VISDRONE_IMAGE_STEP]:
        lines = (sources / "VisDrone/annotations" / f"{path.stem}.txt").read_text().split()
        rows = np.array([line.split(",")[:8] for line in lines], float).reshape(-1, 8)
        is_visible = (rows[:, 4] > 0) & (rows[:, 6] == 0) & (rows[:, 7] < 2)
        sizes = rows[:, 2:4]
        boxes = rows[is_visible & (sizes.min(1) >= 8) & (sizes.prod(1) >= 14**2), :4]
        if not len(boxes):
            continue
        image, box = cv2.imread(str(path)), rng.choice(boxes)
        limit = np.maximum(np.array(image.shape[1::-1]) - size, 0)
        left, top = np.clip(box[:2] + box[2:] / 2 - size / 2, 0, limit).astype(int)
        image, boxes = image[top : top + size, left : left + size], boxes - (left, top, 0, 0)
        margin = boxes[:, 2:].max(1, keepdims=True) / 2
        starts, ends = boxes[:, :2] - margin, boxes[:, :2] + boxes[:, 2:] + margin
        boxes = boxes[((starts >= 0) & (ends <= image.shape[1::-1])).all(1)]
        if len(boxes):
            boxes_by_name[path.name] = rng.permutation(boxes)[:MAX_BOXES_PER_IMAGE]
            write_image(output / "VisDrone/images" / path.name, image, 75)
    write_coco_labels(output / "VisDrone/boxes.json", boxes_by_name)


def pack_msrs(sources, output):
    """The connected components of the car, person and bike classes serve as instances."""
    boxes_by_name = {}
    for path in sorted((sources / "MSRS").glob("*/Segmentation_labels/*.png")):
        classes, boxes = cv2.imread(str(path), cv2.IMREAD_UNCHANGED), []
        for class_id in (1, 2, 3):
            stats = cv2.connectedComponentsWithStats((classes == class_id).astype(np.uint8))[2]
            boxes += [
                (x, y, width, height)
                for x, y, width, height, area in stats[1:].tolist()
                if min(width, height) >= 7 and max(width, height) <= 280
                if area >= max(90, 0.3 * width * height)
            ]
        if boxes:
            name = f"{path.stem}.jpg"
            boxes_by_name[name] = boxes
            for camera, flags in (("vi", cv2.IMREAD_COLOR), ("ir", cv2.IMREAD_GRAYSCALE)):
                image = cv2.imread(str(path.parents[1] / camera / path.name), flags)
                write_image(output / "MSRS" / camera / name, image)
    write_coco_labels(output / "MSRS/boxes.json", boxes_by_name)


def pack_hit_uav(sources, output):
    boxes_by_name = {}
    for path in sorted((sources / "HIT-UAV/Annotations").glob("*.xml"))[::2]:
        boxes = []
        for item in ElementTree.parse(path).iter("object"):
            keys = ("xmin", "ymin", "xmax", "ymax")
            left, top, right, bottom = (float(item.findtext(f"bndbox/{key}")) for key in keys)
            if item.findtext("name") != "DontCare" and min(right - left, bottom - top) >= 7:
                boxes.append((left, top, right - left, bottom - top))
        if boxes:
            name = f"{path.stem}.jpg"
            boxes_by_name[name] = boxes[:MAX_BOXES_PER_IMAGE]
            image = cv2.imread(str(sources / "HIT-UAV/JPEGImages" / name), cv2.IMREAD_GRAYSCALE)
            write_image(output / "HIT-UAV/images" / name, image, 75)
    write_coco_labels(output / "HIT-UAV/boxes.json", boxes_by_name)


def pack_davis(sources, output):
    """Keep every second frame, at three quarters of its size."""
    for directory in sorted((sources / "DAVIS/JPEGImages/480p").iterdir()):
        name, images = directory.name, sorted(directory.glob("*.jpg"))
        masks = [
            cv2.imread(str(sources / f"DAVIS/Annotations/480p/{name}/{x.stem}.png"), 0)
            for x in images
        ]
        if name in VALIDATION_DAVIS:
            track = dict(enumerate(map(cv2.boundingRect, masks)))
            write_validation_clip(output, f"davis-{name}", map(cv2.imread, map(str, images)), track)
            continue
        for path, mask in list(zip(images, masks, strict=True))[::2]:
            image = resize_image(cv2.imread(str(path)), 0.75)
            write_image(output / "DAVIS/images" / name / path.name, image, 80)
            mask = cv2.threshold(resize_image(mask, 0.75), 127, 255, cv2.THRESH_BINARY)[1]
            write_image(output / "DAVIS/masks" / name / f"{path.stem}.png", mask)


def pack_mot(sources, output):
    """Keep every third frame, and halve the 1080p sequences."""
    for directory in sorted((sources / "MOT").iterdir()):
        name, images = directory.name, sorted(directory.glob("img1/*.jpg"))
        rows = np.loadtxt(directory / "gt/gt.txt", delimiter=",")
        if name in VALIDATION_MOT:
            rows = rows[(rows[:, 2:4] > 0).all(1)]
            identities, counts = np.unique(rows[:, 1], return_counts=True)
            for identity in identities[np.argsort(-counts, kind="stable")][: VALIDATION_MOT[name]]:
                track = {int(x[0]) - 1: x[2:6] - (1, 1, 0, 0) for x in rows if x[1] == identity}
                frames = map(cv2.imread, map(str, images))
                write_validation_clip(output, f"mot-{name}-{identity:g}", frames, track)
            continue
        is_halved = name.startswith("MOT16")
        flags = cv2.IMREAD_REDUCED_COLOR_2 if is_halved else cv2.IMREAD_COLOR
        for path in images[::3]:
            write_image(
                output / "MOT" / name / "img1" / path.name, cv2.imread(str(path), flags), 75
            )
        rows = rows[rows[:, 0] % 3 == 1]
        rows[:, 0] = rows[:, 0] // 3 + 1
        if is_halved:
            rows[:, 2:6] = (rows[:, 2:6] + (1, 1, 0, 0)) / 2
        (output / "MOT" / name / "gt").mkdir()
        np.savetxt(output / "MOT" / name / "gt/gt.txt", rows, "%g", ",")


def pack_jhmdb(sources, output):
    from scipy.io import loadmat

    labels = loadmat(sources / "ActionTubes/jhmdb_annot.mat", simplify_cells=True)["annot"]
    tracks = defaultdict(dict)
    columns = (labels[key] for key in ("action", "video_id", "frame", "bound"))
    for action, name, frame, box in zip(*columns, strict=True):
        tracks[action, name][int(frame) - 1] = box - (1, 1, 0, 0)
    for index, ((action, name), track) in enumerate(tracks.items()):
        video = sources / "JHMDB" / action / f"{name}.avi"
        # These names mark close-ups, in which the person fills the frame.
        if video.exists() and not re.search("_[uh]_[cn]m_", name):
            write_video(output / "JHMDB", f"{action}-{index}", video, [track])


def pack_ucf_sports(sources, output):
    for video in sorted((sources / "ucfaction").glob("*/*/*.avi")):
        name = "-".join(video.parts[-3:-1])
        labels = sorted(video.parent.glob("gt/*.txt"))
        frame_count = cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT)
        # The diving videos may overlap OTB100.
        if name.startswith("Diving") or not 0 < len(labels) <= frame_count:
            continue
        track = {i: np.array(x.read_text().split()[:4], float) for i, x in enumerate(labels)}
        if name in VALIDATION_UCF_SPORTS:
            write_validation_clip(output, f"ucf-sports-{name}", read_frames(video), track)
        else:
            write_video(output / "UCF-Sports", name, video, [track])


def pack_ucf101(sources, output):
    from scipy.io import loadmat

    for labels in loadmat(sources / "UCF101-Annots/finalAnnots.mat", simplify_cells=True)["annot"]:
        video = sources / "UCF-101" / f"{labels['name']}.avi"
        if not video.exists():
            continue
        tubes = labels["tubes"] if isinstance(labels["tubes"], list) else [labels["tubes"]]
        # Some boxes load as uint8.
        tracks = [
            dict(enumerate(np.array(x["boxes"], float).reshape(-1, 4), int(x["sf"]) - 1))
            for x in tubes
        ]
        # The videos of a group are cut from one recording.
        if not video.stem.startswith(VALIDATION_UCF101_GROUPS):
            write_video(output / "UCF101", video.stem, video, tracks)
        elif video.stem.endswith("c01"):
            write_validation_clip(output, f"ucf101-{video.stem}", read_frames(video), tracks[0])


def pack_halmstad(sources, output):
    """Keep the videos with one box a frame. Drones are for validation only."""
    for camera, directory in (("thermal", "Video_IR"), ("visible", "Video_V")):
        drones = []
        for path in sorted((sources / "drone-labels" / camera).iterdir()):
            rows = [line.split(",") for line in path.read_text().split() if line[0].isdigit()]
            track = {int(row[0]): np.array(row[2:], float) for row in rows}
            video = sources / "Halmstad" / directory / f"{path.stem}.mp4"
            if not video.exists() or len(track) != len(rows) or not rows:
                continue
            if "DRONE" not in path.stem:
                write_video(output / "Halmstad" / camera, path.stem, video, [track])
            elif len(track) == max(track) + 1 >= 2 * MAX_VALIDATION_FRAMES:
                drones.append((video, track))
        step = len(drones) // VALIDATION_DRONE_COUNT
        for video, track in drones[step // 2 :: step][:VALIDATION_DRONE_COUNT]:
            write_validation_clip(output, f"halmstad-{video.stem}", read_frames(video), track, 2)


def decode_video(video):
    """Replace `video` with a directory of frames for each track, since seeking is slow."""
    cv2.setNumThreads(1)
    rows = np.loadtxt(video.with_suffix(".txt"), delimiter=",", ndmin=2)
    if "Halmstad" in video.parts[-3:]:
        rows = rows[::5]  # Its targets move slowly.
    boxes_by_directory = defaultdict(list)
    for index, frame in enumerate(read_frames(video)):
        for _, target, *box in rows[rows[:, 0] == index]:
            directory = video.with_name(f"{video.stem}-{target:g}")
            write_image(directory / "img" / f"{index:05}.jpg", frame, 92)
            boxes_by_directory[directory].append(box)
    for directory, boxes in boxes_by_directory.items():
        np.savetxt(directory / "groundtruth.txt", boxes, "%g", ",")
    video.with_suffix(".txt").unlink()
    video.unlink()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    pack_parser, decode_parser = commands.add_parser("pack"), commands.add_parser("decode")
    pack_parser.add_argument("sources", type=Path)
    for command_parser in (pack_parser, decode_parser):
        command_parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "decode":
        videos = [x for suffix in ("avi", "mp4") for x in arguments.data.rglob(f"*.{suffix}")]
        with ProcessPoolExecutor() as executor:
            list(executor.map(decode_video, videos))
        return
    cv2.setNumThreads(1)
    for pack_source in (
        *(pack_jhmdb, pack_ucf_sports, pack_ucf101, pack_halmstad, pack_mot, pack_davis),
        *(pack_hit_uav, pack_msrs, pack_visdrone, pack_coco, pack_duts),
    ):
        pack_source(arguments.sources, arguments.data)


if __name__ == "__main__":
    main()
