"""Turns picture files into the values of an input."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from converter.options.groups import Pictures
from converter.samples.sample import InputSpec, Reader, Sample
from converter.system.stand_ins import refuse_stand_in
from schemas.diagnostics import Diagnostics, InputError

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = "rgb(114, 114, 114)"  # What YOLO detectors are trained with.


class PictureInput:
    """The model's only input, seen as a batch of pictures."""

    def __init__(self, ports: Sequence[InputSpec], options: Pictures, log: Diagnostics) -> None:
        self.port, self.options, self.log = ports[0], options, log
        if len(ports) > 1:
            raise InputError(
                f"{log.subject}: pictures fill one input, but the model has {len(ports)}. "
                "Give an .npz file with an array for each"
            )
        self.channel_axis = self._find_channel_axis()
        shape = list(self.port.shape)
        self.channels = shape.pop(self.channel_axis) or 0
        *batch, height, width = shape
        if height is None or width is None:
            raise InputError(
                f"{log.subject}: {self.port} leaves the size of the pictures open. "
                "Fix it with input_shapes (--input-shape)"
            )
        self.size = (width, height)
        self.batch_shape = tuple(size or 1 for size in batch)
        self.batch_size = self.batch_shape[0] if batch else 1
        self.mean, self.std = self._scaling()

    def readers(self, files: Sequence[Path]) -> list[Reader]:
        size, log = self.batch_size, self.log
        if spare := len(files) % size:
            log.note(f"left out the last {spare} pictures, which do not fill a batch of {size}")
        starts = range(0, len(files) - spare, size)
        return [partial(self._read, files[start : start + size]) for start in starts]

    def _read(self, files: Sequence[Path]) -> Sample:
        pixels = np.stack([self._decode(path) for path in files])
        if self.options.channel_order == "bgr":
            pixels[..., :3] = pixels[..., :3][..., ::-1]
        values = np.moveaxis((pixels - self.mean) / self.std, -1, self.channel_axis)
        values = values.reshape(self.batch_shape + values.shape[1:])
        return {self.port.name: self.port.cast(values, f"{self.log.subject} {files[0]}")}

    def _decode(self, path: Path) -> np.ndarray:
        """The pixels as height x width x channels."""
        from PIL import Image, ImageOps

        try:
            with Image.open(path) as file:
                image = ImageOps.exif_transpose(file)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            refuse_stand_in(path)
            raise InputError(
                f"{self.log.subject}: cannot read the picture {path}: {error}. Replace or remove it"
            ) from error
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        # A palette with transparency converts cleanly only to RGBA.
        image = image.convert("RGBA").convert(MODES[self.channels])
        bilinear = Image.Resampling.BILINEAR
        match self.options.resize:
            case "crop":
                image = ImageOps.fit(image, self.size, bilinear)
            case "letterbox":
                image = ImageOps.pad(image, self.size, bilinear, LETTERBOX_GREY)
            case _:
                image = image.resize(self.size, bilinear)
        return np.atleast_3d(np.asarray(image))

    def _find_channel_axis(self) -> int:
        axes = self.port.channel_axes
        if len(axes) == 1:
            return axes[0]
        cause = "has no axis of 1, 3 or 4 channels before or after a height and a width"
        if axes:
            cause = "could have its channels first or last"
        raise InputError(
            f"{self.log.subject}: pictures cannot fill {self.port}, which {cause}. Give arrays "
            "in an .npy or .npz file, or fix open sizes with input_shapes (--input-shape)"
        )

    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        if self.port.dtype == np.uint8:
            if self.options.scales_pixels:
                self.log.warn(
                    f"pixel_mean and pixel_std are not applied: {self.port} takes raw uint8 pixels"
                )
            return np.zeros(1), np.ones(1)
        if self.options.std is None:
            raise InputError(
                f"{self.log.subject}: pictures need pixel_std (--pixel-std), as the model does "
                "not say how it was trained. Pixels from 0 to 255 become (pixel - pixel_mean) / "
                "pixel_std: give 255 for values from 0 to 1, or 1 for raw pixels"
            )
        mean = self._per_channel("pixel_mean", self.options.mean)
        std = self._per_channel("pixel_std", self.options.std)
        if (std <= 0).any():
            raise InputError(f"pixel_std must be above 0, not {_listed(std)}")
        if (std < 1).any():
            scaled_mean = mean * 255 if (np.abs(mean) <= 1).all() else mean
            self.log.warn(
                f"pixel_std {_listed(std)} looks meant for pixels from 0 to 1, but they run from "
                f"0 to 255. For those, give pixel_mean {_listed(scaled_mean)} and pixel_std "
                f"{_listed(std * 255)}"
            )
        return mean, std

    def _per_channel(self, option: str, given: float | Sequence[float]) -> np.ndarray:
        figures = np.ravel(given)
        are_numbers = figures.dtype.kind in "iuf" and np.isfinite(figures).all()
        if not are_numbers or len(figures) not in (1, self.channels):
            raise InputError(
                f"{option} cannot be {given!r}. Give one number, or one for each of the "
                f"{self.channels} channels of {self.port}"
            )
        return figures.astype(np.float64)


def _listed(figures: np.ndarray) -> str:
    return ",".join(f"{figure:g}" for figure in figures)
