"""What the client raises."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._types import Observation

_ERRNOS = {
    "file_not_found": errno.ENOENT,
    "permission_denied": errno.EACCES,
    "is_a_directory": errno.EISDIR,
    "not_a_directory": errno.ENOTDIR,
    "disk_full": errno.ENOSPC,
    "file_too_large": errno.EFBIG,
    "io_error": errno.EIO,
}


class LifeboatError(RuntimeError):
    """`code` is stable; the server's docs/errors.md lists them."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"

    def about_file(self, path: str) -> Exception:
        """The built-in error, such as `FileNotFoundError`, where there is one."""
        return OSError(_ERRNOS[self.code], self.detail, path) if self.code in _ERRNOS else self


class Unreachable(LifeboatError):
    """The server did not answer in time. An action that was sent may still run."""


class Interrupted(LifeboatError):
    """A failure of the sandbox cut an action off. It is not the command's fault, and the runtime can be used again."""

    observation: Observation
