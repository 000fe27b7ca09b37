"""What a cell gives a notebook: each value in all its forms, and its exception by name."""

import binascii
import json
import sys
from typing import Any

# By media type, the name in its `_repr_…_` method.
FORMS = {
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
# The most that JSON makes of one character.
ESCAPED_BYTES = 12


class Report:
    def __init__(self, most_bytes: int, draw: Any, printable: Any) -> None:
        self.most_bytes = self.room = most_bytes
        self.draw = draw
        self.printable = printable
        self.results: list[dict[str, object]] = []
        self.exception: dict[str, str] | None = None

    def forms_of(self, value: Any) -> "dict[str, Any]":
        forms: dict[str, Any] = {"text/plain": repr(value)}
        if hasattr(type(value), "savefig"):
            return {**forms, "image/png": self.draw(getattr(value, "figure", value))}
        if type(value) in (dict, list):
            forms["application/json"] = value
        for media_type, name in FORMS.items():
            if hasattr(type(value), f"_repr_{name}_"):
                forms[media_type] = getattr(value, f"_repr_{name}_")()
        if hasattr(type(value), "_repr_mimebundle_"):
            forms.update(without_metadata(value._repr_mimebundle_(include=None, exclude=None)) or {})
        return forms

    def add(self, forms: "dict[str, Any]", is_value: bool = False) -> None:
        texts = {str(media_type): as_text(media_type, without_metadata(form)) for media_type, form in forms.items()}
        kept = {media_type: self.printable(text) for media_type, text in texts.items() if text is not None}
        result = {"is_value": is_value, "forms": kept}
        if self.takes(result):
            self.results.append(result)
        else:
            print(f"[A result is left out: those of a cell are limited to {self.most_bytes} bytes]", file=sys.stderr)

    def fail(self, error: BaseException, traceback: str) -> None:
        try:
            value = str(error)
        except Exception:  # noqa: BLE001 (it is the cell's own code)
            value = object.__repr__(error)
        self.exception = {"name": type(error).__name__, "value": self.fit(value), "traceback": self.fit(traceback)}

    def fit(self, text: str) -> str:
        text = self.printable(text)
        if not self.takes(text):
            text = text[: self.room // ESCAPED_BYTES // 2] + f"[The rest is past {self.most_bytes} bytes]"
            self.takes(text)
        return text

    def takes(self, value: object) -> bool:
        size = len(json.dumps(value))
        fits = size <= self.room
        self.room -= size if fits else 0
        return fits


def without_metadata(form: Any) -> Any:
    return form[0] if isinstance(form, tuple) else form


def as_text(media_type: str, form: Any) -> "str | None":
    """`None` if the value has no such form after all."""
    if form is None or isinstance(form, str):
        return form
    if isinstance(form, bytes):
        return binascii.b2a_base64(form, newline=False).decode()
    try:
        return json.dumps(form, allow_nan=False, ensure_ascii=False) if media_type.endswith("json") else None
    except (TypeError, ValueError):
        return None
