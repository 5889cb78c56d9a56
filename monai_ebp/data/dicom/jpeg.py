"""Noticing the damage that a JPEG decoder passes over."""

from __future__ import annotations

import numpy as np

__all__ = ["fits_lossless_jpeg"]

_LOSSLESS_FRAME, _HUFFMAN_TABLE, _SCAN, _RESTART_INTERVAL = 0xC3, 0xC4, 0xDA, 0xDD
_SPARE_BYTES = 8  # encoders flush their last word


def fits_lossless_jpeg(frame: bytes, pixels: np.ndarray) -> bool:
    """Whether decoded `pixels` take as many bits as `frame` holds. After damage the two all but never agree.

    Only the usual kind is checked: grey, each pixel predicted from the one before, and no restarts (ITU T.81, H.1).
    """
    segments: dict[int, bytes] = {}
    at = 2
    while _SCAN not in segments:
        at = frame.index(b"\xff", at) + 1
        if frame[at] != 0xFF:
            end = at + 1 + int.from_bytes(frame[at + 1 : at + 3])
            segments[frame[at]], at = segments.get(frame[at], b"") + frame[at + 3 : end], end
    table = segments.get(_HUFFMAN_TABLE, b"")
    usual = _LOSSLESS_FRAME in segments and pixels.ndim == 2 and tuple(segments[_SCAN][3:]) == (1, 0, 0)
    if not usual or any(segments.get(_RESTART_INTERVAL, ())) or len(table) != 17 + sum(table[1:17]):
        return True
    code_bits = np.zeros(256, int)
    code_bits[list(table[17:])] = np.repeat(np.arange(1, 17), list(table[1:17]))
    values = pixels.astype(np.int32)
    first_column = np.r_[1 << (segments[_LOSSLESS_FRAME][0] - 1), values[:-1, 0]]
    differences = np.diff(values, prepend=first_column[:, None]).astype(np.int16)
    counts = np.bincount(np.frexp(differences.astype(np.float32))[1].ravel(), minlength=17)
    bits = int(counts @ (code_bits[:17] + np.arange(17) % 16))
    coded = frame[at : frame.rindex(b"\xff\xd9")].rstrip(b"\xff")
    return 0 <= len(coded) - coded.count(b"\xff\x00") - bits // 8 <= _SPARE_BYTES
