"""From which side a DICOM radiograph was taken."""

from __future__ import annotations

import re
from typing import Any

__all__ = ["read_view"]

#: The first that fits a text holds.
_VIEWS = {
    "oblique": r"\b(obl\w*|[lr][alp]o)\b",
    "decubitus": r"\b(decub\w*|[lr]ld)\b",
    "lateral": r"\b(lat|lateral|ll|rl)\b",
    "AP": r"\b(ap|antero ?posterior)\b",
    "PA": r"\b(pa|postero ?anterior|frontal)\b",
}


def read_view(header: Any) -> str | None:
    """``PA``, ``AP``, ``lateral``, ``oblique``, ``decubitus``, or None if the header does not say.

    A series' description counts only if nothing else does, and it names one view.
    """
    stated = [str(header.get("ViewPosition") or ""), *map(_meaning, header.get("ViewCodeSequence") or ())]
    if views := _named(" ".join(stated)):
        return views[0]
    views = _named(str(header.get("SeriesDescription") or ""))
    return views[0] if len(views) == 1 else None


def _named(text: str) -> list[str]:
    words = re.sub(r"[\W_]+", " ", text.lower())
    return [view for view, pattern in _VIEWS.items() if re.search(pattern, words)]


def _meaning(item: Any) -> str:
    """The standard's English for a code, as the file's own text may be in any language."""
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    code = Code(*(str(item.get(tag) or "") for tag in ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")))
    code = code._replace(scheme_designator="SRT") if code.scheme_designator == "SNM3" else code
    return str(next((known for known in codes.cid4010.concepts.values() if known == code), code).meaning)
