"""Knowing a structure under the names that different programs give it."""

from __future__ import annotations

import re

from monai_ebp.data.dataset_json import organ_key

__all__ = ["structure_key"]

_SPELLINGS = {"l": "left", "lt": "left", "r": "right", "rt": "right", "oesophagus": "esophagus", "glnd": "gland"}


def structure_key(name: str) -> frozenset[str]:
    """A name's words in any order, so that `kidney_left`, `Kidney (L)` and `left kidney` are the same."""
    words = re.findall(r"[^\s().,]+", organ_key(name).replace("gall bladder", "gallbladder"))
    return frozenset(_SPELLINGS.get(word, word) for word in words)
