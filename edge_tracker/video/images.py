"""Lists, reads and writes image files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from edge_tracker.core.errors import InputError
from edge_tracker.core.images import MAX_FRAME_SIZE, Image
from edge_tracker.core.outputs import write_output

_TIFF_SUFFIXES = {".tif", ".tiff"}
_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp", *_TIFF_SUFFIXES}
_KEEP_DEPTH = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
# The digits after the decimal point of a name's last number.
_FRACTION = re.compile(r"(?<=[0-9]\.)[0-9]+(?=[^0-9]*$)")
_EXIF_ORIENTATION_TAG, _TRANSPOSING_ORIENTATIONS = 0x0112, (5, 6, 7, 8)
# OpenCV walks a TIFF's pages from the first in each call, so several are decoded at once.
_MAX_PAGE_BATCH_PIXELS = 16 << 20


def list_images(directory: Path, *, recursive: bool = False) -> list[Path]:
    """Return the images in numeric order (2, 10; 1.16, 1.2), without hidden files."""
    paths = directory.rglob("*") if recursive else directory.iterdir()
    images = [x for x in filter(is_image, paths) if "/." not in f"/{x.relative_to(directory)}"]
    if not images:
        raise InputError(f"there are no images in {directory}")
    fractions = [match[0] for x in images if (match := _FRACTION.search(x.stem))]
    # Decimals of varying length have no trailing zeros, so 1.9, 1.10 is a counter after a dot.
    is_counter = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    digit_count = 0 if is_counter else max(map(len, fractions), default=0)
    return sorted(images, key=lambda path: _get_sort_key(path, digit_count))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def check_image_suffix(path: Path) -> None:
    if not is_image(path):
        raise InputError(f"{path} needs an image suffix, such as .png")


def write_image(path: Path, image: Image) -> None:
    check_image_suffix(path)
    if path.suffix.lower() == ".pgm" and image.shape[2:] not in ((), (1,)):
        raise InputError(f"{path} cannot hold a colour image; use another suffix, such as .png")
    write_output(path, cv2.imencode(path.suffix, image)[1].tobytes())


def read_image(path: Path, flags: int = _KEEP_DEPTH) -> Image:
    if "\0" in str(path):  # A label file can name any path.
        raise InputError(f"the image path {str(path)!r} contains a null byte")
    encoded = path.read_bytes()
    with _open_header(path, io.BytesIO(encoded)):
        pass
    try:
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    except cv2.error:  # It is empty, or too large in a format whose header Pillow cannot read.
        image = None
    if image is None:
        raise InputError(f"{path} cannot be read as an image")
    return image


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of `read_image(path)`, from the header where possible."""
    with _open_header(path, path) as header:
        if header is None:
            return read_image(path).shape[1::-1]
        orientation = header.getexif().get(_EXIF_ORIENTATION_TAG) if "exif" in header.info else 1
        return header.size[::-1] if orientation in _TRANSPOSING_ORIENTATIONS else header.size


class ImageFile:
    """The frames of an image file: one, or each full-size page of a TIFF."""

    def __init__(self, path: Path) -> None:
        self._path, self._pages, self._batch_size = path, [0], 1
        self._batch: dict[int, Image] = {}
        if path.suffix.lower() in _TIFF_SUFFIXES:
            with _open_header(path, path) as header:
                if header is not None:
                    self._list_pages(header)

    def __len__(self) -> int:
        return len(self._pages)

    def read_frame(self, index: int) -> Image:
        if len(self) == 1:
            return read_image(self._path)
        page, batch = self._pages[index], self._batch  # Another thread may replace the attribute.
        if page not in batch:
            # OpenCV needs a UTF-8 name, which a descriptor's path always is.
            with self._path.open("rb") as file:
                name = f"/dev/fd/{file.fileno()}"
                images = cv2.imreadmulti(name, page, self._batch_size, flags=_KEEP_DEPTH)[1]
            batch = dict(enumerate(images, page))
        if page not in batch:
            raise InputError(f"page {page + 1} of {self._path} cannot be read as an image")
        self._batch = {} if page == self._pages[-1] else batch
        return batch[page]

    def _list_pages(self, header: Any) -> None:
        size, max_pixel_count = header.size, header.width * header.height
        try:
            for page in range(1, header.n_frames):
                header.seek(page)
                _check_size(self._path, header.size)
                max_pixel_count = max(max_pixel_count, header.width * header.height)
                if header.size == size:  # Any other page is a thumbnail or a pyramid level.
                    self._pages.append(page)
        except (EOFError, OSError, SyntaxError, TypeError, KeyError) as error:
            raise InputError(f"{self._path} is a damaged TIFF file: {error}") from error
        self._batch_size = max(_MAX_PAGE_BATCH_PIXELS // max_pixel_count, 1)


class ImageSequence:
    """The frames of a directory of images, or of one image file."""

    def __init__(self, path: Path) -> None:
        paths = list_images(path) if path.is_dir() else [path]
        self._directory = paths[0].parent
        # A large data set has millions of frames, too many to store as Path objects.
        self.names = np.array([x.name for x in paths])
        # Opening every header would be slow, so the first file decides whether there are pages.
        self._pages: list[tuple[ImageFile, int]] = []
        if len(first_file := ImageFile(paths[0])) > 1:
            files = [first_file, *map(ImageFile, paths[1:])]
            self._pages = [(file, index) for file in files for index in range(len(file))]

    def __len__(self) -> int:
        return len(self._pages or self.names)

    def list_files(self) -> list[Path]:
        return [self._directory / name for name in self.names]

    def read_frame(self, index: int) -> Image:
        if self._pages:
            file, page_index = self._pages[index]
            return file.read_frame(page_index)
        return read_image(self._directory / self.names[index])


@contextmanager
def _open_header(path: Path, file: Path | IO[bytes]) -> Iterator[Any]:
    """Provide a Pillow image that is within the size limits, or None for an unknown format."""
    import PIL.Image  # Deferred, as a video needs none of its start-up time.

    try:
        header = PIL.Image.open(file)
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large: {str(error).partition(',')[0]}") from None
    except (OSError, ValueError):
        yield None
        return
    with header:
        _check_size(path, header.size)
        yield header


def _check_size(path: Path, size: tuple[int, int]) -> None:
    if max(size) > MAX_FRAME_SIZE:
        raise InputError(
            f"{path} is too large: it is {size[0]}x{size[1]}, and the limit is "
            f"{MAX_FRAME_SIZE} pixels wide and high"
        )


def _get_sort_key(path: Path, digit_count: int) -> list[str | int]:
    """Split `path` into text and numbers, with its fraction padded to `digit_count` digits."""
    name, suffix = os.path.splitext(path)  # noqa: PTH122 (faster, for millions of paths)
    if digit_count:
        name = _FRACTION.sub(lambda match: match[0].ljust(digit_count, "0"), name)
        name += f".{'0' * digit_count}" * bool(re.search(r"(?<![0-9.])[0-9]+$", name))
    parts = re.split(r"([0-9]+)", (name + suffix).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
