"""Reads the public benchmarks' directories. Label file names identify the layout."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from edge_tracker.core.boxes import FloatArray
from edge_tracker.core.errors import InputError
from edge_tracker.datasets import start_frames
from edge_tracker.datasets.box_files import read_boxes
from edge_tracker.datasets.clip_labels import ClipLabels, Layout
from edge_tracker.datasets.text_tables import read_flags, read_json, read_numbers, read_text
from edge_tracker.datasets.video_layout import is_video, read_source_labels
from edge_tracker.video.images import is_image

# OTB100 labels only the second target of this clip, and results are named after that target.
_PUBLISHED_NAMES = {"Human4": "Human4-2"}
_VTUAV_LABEL_STRIDE = 10
_GOT10K_FILES = {"absence.label", "cover.label", "meta_info.ini"}
# Each flags the frames in which the target is invisible, and its box is an estimate.
_LASOT_FILES = ("full_occlusion.txt", "out_of_view.txt")
_ANTI_UAV_FILES: dict[str, tuple[str, Literal["visible", "thermal"]]] = {
    "IR_label.json": ("IR", "thermal"),
    "infrared.json": ("infrared", "thermal"),
    "RGB_label.json": ("RGB", "visible"),
    "visible.json": ("visible", "visible"),
}


class _AntiUavFile(msgspec.Struct):
    gt_rect: list[list[float]]
    exist: list[int] | None = None


def read_benchmark_labels(directory: Path, file_names: set[str]) -> list[ClipLabels]:
    """Return the targets of `directory`, which has `file_names`, if it has a benchmark's layout."""
    name = Path(os.path.abspath(directory)).name  # noqa: PTH100 (a link keeps its own name)
    video_stems = {Path(x).stem for x in file_names if is_video(Path(x))}
    # rgb.txt beside rgb.mp4 is that video's box file.
    file_names = {x for x in file_names if x.removesuffix(".txt") not in video_stems}
    if "groundTruth_v.txt" in file_names:
        return [_read_rgbt_labels(directory, name, "gtot", "v", "i", prefix="groundTruth_")]
    if "visible.txt" in file_names:
        layout: Layout = "lasher" if is_under_lasher(directory) else "rgbt234"
        labels = _read_rgbt_labels(directory, name, layout, "visible", "infrared")
        boxes = read_boxes(directory / "init.txt") if "init.txt" in file_names else labels.boxes
        return [replace(labels, boxes=boxes) if len(boxes) == len(labels.boxes) else labels]
    if {"rgb.txt", "ir.txt"} <= file_names:
        return [_read_vtuav(directory, name)]
    if (mot_path := directory / "gt" / "gt.txt").is_file():
        videos = [directory / x for x in file_names if is_video(x)]
        has_only_video = len(videos) == 1 and not (directory / "img1").exists()
        frames_path = videos[0] if has_only_video else directory / "img1"
        return read_source_labels(name, mot_path, frames_path, layout="mot")
    return (
        list(_read_otb(directory, name, file_names))
        or list(_read_uav123(directory))
        or list(_read_vot(directory, name, file_names))
        or list(_read_anti_uav(directory, name, file_names))
    )


def read_flat_labels(root: Path) -> list[ClipLabels]:
    """Read one label file per clip and no frames, as the LasHeR and LaSOT toolkits have them."""
    directory = next(filter(Path.is_dir, (root / "annos", root / "labels")), root)
    is_lasher = is_under_lasher(directory) or (directory / "../Attributes_order.txt").exists()
    targets = []
    for path in sorted(directory.glob("[!.]*.txt")):
        frames_path = directory / path.stem
        if (absence_path := directory / "absent" / path.name).is_file():
            boxes = _mask_absent_boxes(read_boxes(path), [absence_path])
            targets.append(ClipLabels(path.stem, "lasot", path, boxes, frames_path))
        elif is_lasher:
            targets.append(ClipLabels(path.stem, "lasher", path, read_boxes(path), frames_path))
        else:
            targets += read_source_labels(path.stem, path, frames_path)
    return targets


def is_under_lasher(directory: Path) -> bool:
    """Distinguish RGBT234 from LasHeR, which have the same file names, by the nearest ancestor."""
    names = re.findall("(?<![a-z])lasher|rgbt2", str(directory.absolute()).casefold())
    return names[-1:] == ["lasher"]


def _read_rgbt_labels(
    directory: Path, name: str, layout: Layout, *cameras: str, prefix: str = ""
) -> ClipLabels:
    paths = [directory / f"{prefix}{camera}.txt" for camera in cameras]
    colour, thermal = (read_boxes(path, is_xyxy=layout == "gtot") for path in paths)
    if len(colour) != len(thermal):
        raise InputError(f"{paths[0]} has {len(colour)} boxes; {paths[1]} has {len(thermal)}")
    frame_paths = directory / cameras[0], directory / cameras[1]
    return ClipLabels(name, layout, paths[0], colour, *frame_paths, (colour, thermal))


def _read_vtuav(directory: Path, name: str) -> ClipLabels:
    labels = _read_rgbt_labels(directory, name, "vtuav", "rgb", "ir")
    indices = np.arange(len(labels.boxes)) * _VTUAV_LABEL_STRIDE
    start = start_frames.VTUAV_START_INDICES.get(name, 0)
    if start and len(indices) and labels.frames_path.is_dir():
        # A copy that has too few frames for the offset has been trimmed to its labels.
        frame_count = sum(map(is_image, labels.frames_path.glob("[!.]*")))
        start *= start + int(indices[-1]) < frame_count
    return replace(labels, frame_indices=start + indices)


def _read_otb(directory: Path, name: str, file_names: set[str]) -> Iterator[ClipLabels]:
    images, start = directory / "img", start_frames.OTB_SKIPPED_COUNTS.get(name, 0)
    for file_name in sorted(x for x in file_names if fnmatchcase(x, "groundtruth_rect*.txt")):
        boxes = read_boxes(path := directory / file_name)
        suffix = "".join(path.suffixes[:-1]).replace(".", "-")
        if len(boxes) or not suffix:
            target = _PUBLISHED_NAMES.get(name + suffix, name + suffix)
            yield ClipLabels(target, "otb", path, boxes[start:], images, skipped_count=start)


def _read_vot(directory: Path, name: str, file_names: set[str]) -> Iterator[ClipLabels]:
    """Read VOT, GOT-10k or LaSOT. VOT's groundtruth__ignore.txt is a region, and not a target."""
    matches = (re.fullmatch(r"groundtruth(?:_([^_].*))?\.txt", x) for x in sorted(file_names))
    target_ids = {match[0]: match[1] for match in matches if match}
    for file_name, target_id in target_ids.items():
        boxes = read_boxes(path := directory / file_name, allow_regions=True)
        frames_path = next(filter(Path.is_dir, (directory / "color", directory / "img", directory)))
        thermal_path = directory / "ir" if (directory / "ir").is_dir() else None
        target = f"{name}-{target_id}" if target_id and len(target_ids) > 1 else name
        labels = ClipLabels(target, "vot", path, boxes, frames_path, thermal_path)
        if flag_paths := [directory / x for x in _LASOT_FILES if x in file_names]:
            yield replace(labels, layout="lasot", boxes=_mask_absent_boxes(boxes, flag_paths))
        elif file_names & _GOT10K_FILES or len(boxes) == 1:
            yield _add_got10k_metadata(labels, file_names)
        else:
            yield labels


def _add_got10k_metadata(labels: ClipLabels, file_names: set[str]) -> ClipLabels:
    directory, boxes, frame_size = labels.path.parent, labels.boxes, None
    if "absence.label" in file_names:
        boxes = _mask_absent_boxes(boxes, [directory / "absence.label"])
    if "cover.label" in file_names:  # The visible fraction, from 0 to 8
        covers = read_numbers(directory / "cover.label", len(boxes), fill_value=8)
        boxes = np.where(covers[:, None] > 0, boxes, np.nan)
    if "meta_info.ini" in file_names:
        text = read_text(directory / "meta_info.ini")
        if match := re.search(r"^resolution: *\(([0-9]+), *([0-9]+)\)", text, re.MULTILINE):
            frame_size = int(match[1]), int(match[2])
    return replace(labels, layout="got10k", boxes=boxes, frame_size=frame_size)


def _mask_absent_boxes(boxes: FloatArray, flag_paths: list[Path]) -> FloatArray:
    is_absent = np.any([read_flags(path, len(boxes)) for path in flag_paths], axis=0)
    return np.where(is_absent[:, None], np.nan, boxes)


def _read_uav123(directory: Path) -> Iterator[ClipLabels]:
    """Read the data set's root, or one of its subsets in anno/, such as anno/UAV20L."""
    if (directory / "anno").is_dir():
        root = directory
        subsets = (root / "anno" / name for name in ("UAV123", "UAV123_10fps", "UAV20L"))
        directory = next(filter(Path.is_dir, subsets), root / "anno")
    elif directory.absolute().parent.name == "anno":
        root = Path(os.path.normpath(directory / "../.."))
    else:
        return
    subset = directory.absolute().name
    if not subset.startswith("UAV") and not (root / "data_seq").is_dir():
        return
    is_10fps = subset.endswith("10fps")
    frames_root = root / "data_seq" / ("UAV123_10fps" if is_10fps else "UAV123")
    frames_root = frames_root if frames_root.is_dir() else root / "data_seq"
    for path in sorted(directory.glob("[!.]*.txt")):
        boxes = read_boxes(path)
        # car1_2 is the second part of the video car1, but car1_s is a separate, synthetic video.
        frames_path = frames_root / re.sub(r"_[0-9]+$", "", path.stem)
        start = start_frames.UAV123_START_INDICES.get(path.stem, 0) // (3 if is_10fps else 1)
        indices = start + np.arange(len(boxes))
        yield ClipLabels(path.stem, "uav123", path, boxes, frames_path, frame_indices=indices)


def _read_anti_uav(directory: Path, name: str, file_names: set[str]) -> Iterator[ClipLabels]:
    """The cameras are not aligned, and the toolkit scores each one as a separate clip."""
    for file_name, (stem, camera) in _ANTI_UAV_FILES.items():
        if file_name not in file_names or '"gt_rect"' not in read_text(directory / file_name):
            continue
        content = read_json(path := directory / file_name, _AntiUavFile, "an Anti-UAV label file")
        flags = [1] * len(content.gt_rect) if content.exist is None else content.exist
        if len(flags) != len(content.gt_rect):
            raise InputError(
                f"{path} has {len(flags)} exist flags for {len(content.gt_rect)} boxes"
            )
        # NaN marks absence, and zeros mark a visible target that has no box.
        boxes = np.array([x if len(x) == 4 else [0] * 4 for x in content.gt_rect], float)
        boxes = np.where(np.array(flags)[:, None] != 0, boxes.reshape(-1, 4), np.nan)
        sources = (directory / f"{stem}.mp4", directory / stem, directory)
        frames_path = next(filter(Path.exists, sources))
        target = name if camera == "thermal" else f"{name}_{stem}"
        yield ClipLabels(target, "anti-uav", path, boxes, frames_path, camera=camera)
