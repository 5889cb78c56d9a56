"""One DICOM file: pydicom reads its header, and imagecodecs decodes the JPEG family."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from monai_ebp.data.dicom.jpeg import fits_lossless_jpeg
from monai_ebp.data.suffixes import DICOM_SUFFIXES
from monai_ebp.errors import InputError

__all__ = ["functional_group", "is_dicom", "read_header", "refusing_damage", "stored_pixels"]

_UNDEFINED_LENGTH = 0xFFFFFFFF
_DEFLATED = "1.2.840.10008.1.2.1.99"
_JPEG_FAMILY = "1.2.840.10008.1.2.4."
_DECODERS = {
    **dict.fromkeys(("50", "51", "57", "70"), "jpeg8_decode"),
    **dict.fromkeys(("80", "81"), "jpegls_decode"),
    **dict.fromkeys(("90", "91", "201", "202", "203"), "jpeg2k_decode"),
    **dict.fromkeys(("110", "112"), "jpegxl_decode"),
}


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM by its extension or, since many have none, by its first bytes."""
    if path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    with path.open("rb") as file:
        start = file.read(132)
    without_preamble = (
        start[:2] == b"\x08\x00" and start[3:4] == b"\x00" and path.suffix.lower() not in (".raw", ".img")
    )
    return start[128:] == b"DICM" or without_preamble


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Use round any access to a file's header or pixels, since pydicom parses each value only when it is asked for."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about non-conforming text, which they quote
            yield
    except (InputError, PermissionError, FileNotFoundError, MemoryError, ImportError):
        raise
    except Exception as error:  # pydicom and the decoders raise many kinds of error on a broken file
        raise InputError(f"{path}: is cut short or damaged") from error


def read_header(path: Path) -> Any:
    """The file's data set. Its pixels are read only when they are used, but are checked to be all there."""
    import pydicom

    header = pydicom.dcmread(path, defer_size=1024, force=True)
    syntax = header.file_meta.get("TransferSyntaxUID") or pydicom.uid.ImplicitVRLittleEndian
    header.file_meta.TransferSyntaxUID = syntax
    pixels: Any = next((element for element in header.values() if element.tag == 0x7FE00010), None)
    sized = pixels is not None and pixels.length != _UNDEFINED_LENGTH and syntax != _DEFLATED
    if not len(header) or (sized and pixels.value_tell + pixels.length > path.stat().st_size):
        raise InputError(f"{path}: is cut short before the end of its pixels")
    return header


def functional_group(header: Any, frame: Any, name: str) -> Any:
    """Enhanced files keep in a `frame`'s own or shared groups what classic ones keep at the top of the header."""
    places: Sequence[Any] = [frame, *header.get("SharedFunctionalGroupsSequence", [])]
    return next((place.get(name)[0] for place in places if place.get(name)), header)


def stored_pixels(header: Any) -> np.ndarray:
    """(frames, rows, columns) stored values, with a last axis of samples if they are in colour."""
    shape = (int(header.get("NumberOfFrames") or 1), int(header.Rows), int(header.Columns))
    shape += (3,) * (header.get("SamplesPerPixel", 1) == 3)
    syntax = header.file_meta.TransferSyntaxUID
    if not syntax.startswith(_JPEG_FAMILY):
        return np.asarray(header.pixel_array).reshape(shape)
    decoder = _DECODERS.get(syntax.removeprefix(_JPEG_FAMILY))
    if decoder is None:
        raise InputError(f"{header.filename}: its pixels are in {syntax.name}, which is not read; decompress it")
    values = np.stack([_decode(decoder, frame) for frame in _frames(header.PixelData, shape[0])]).reshape(shape)
    if header.PixelRepresentation and values.dtype.kind == "u":  # most of these codecs know no sign
        unused = max(8 * values.itemsize - int(header.BitsStored), 0)
        values = (values << unused).view(f"i{values.itemsize}") >> unused
    return values


def _frames(encapsulated: bytes, count: int) -> Iterator[bytes]:
    from pydicom import encaps

    if hasattr(encaps, "generate_frames"):
        return encaps.generate_frames(encapsulated, number_of_frames=count)
    return encaps.generate_pixel_data_frame(encapsulated, count)  # pydicom 2, which MONAI Label needs


def _decode(decoder: str, frame: bytes) -> np.ndarray:
    import imagecodecs

    if decoder in ("jpeg8_decode", "jpegls_decode") and b"\xff\xd9" not in frame.rstrip(b"\0")[-16:]:
        raise EOFError("the frame has no end marker")
    values: np.ndarray = getattr(imagecodecs, decoder)(frame)
    if decoder == "jpeg8_decode" and not fits_lossless_jpeg(frame, values):  # libjpeg makes up what is missing
        raise EOFError("the frame is damaged")
    return values
