"""Adds a file with holes to a tar, in GNU's format. `tarfile` reads that format, and cannot write it."""

from __future__ import annotations

import copy
import errno
import os
import tarfile
from collections.abc import Iterator
from typing import IO

_BLOCK = tarfile.BLOCKSIZE
_PIECES_IN_HEADER = 4
_PIECES_IN_BLOCK = 21


def has_holes(status: os.stat_result) -> bool:
    return hasattr(os, "SEEK_HOLE") and status.st_blocks * _BLOCK < status.st_size


def add(archive: tarfile.TarFile, member: tarfile.TarInfo, file: IO[bytes]) -> None:
    # The last piece gives the length of a file that ends in a hole.
    pieces = [*_pieces(file.fileno(), member.size), (member.size, 0)]
    stored = sum(length for _, length in pieces)
    headers = _headers(member, pieces, stored)
    output = archive.fileobj
    output.write(headers)
    for offset, length in pieces:
        file.seek(offset)
        tarfile.copyfileobj(file, output, length)  # type: ignore[attr-defined]
    padding = bytes(-stored % _BLOCK)
    output.write(padding)
    archive.offset += len(headers) + stored + len(padding)


def _pieces(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    """The offset and the length of each stretch of data."""
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = min(os.lseek(descriptor, start, os.SEEK_HOLE), size)
        yield start, end - start


def _number(value: int) -> bytes:
    return b"%011o\0" % value if value < 8**11 else b"\x80" + value.to_bytes(11, "big")


def _listed(pieces: list[tuple[int, int]], room: int) -> bytes:
    """As many as there is room for, and then whether more follow."""
    fields = b"".join(_number(offset) + _number(length) for offset, length in pieces[:room])
    return fields.ljust(room * 24, b"\0") + bytes([len(pieces) > room])


def _headers(member: tarfile.TarInfo, pieces: list[tuple[int, int]], stored: int) -> bytes:
    packed = copy.copy(member)
    packed.type, packed.size = tarfile.GNUTYPE_SPARSE, stored
    blocks = packed.tobuf(tarfile.GNU_FORMAT)
    header = bytearray(blocks[-_BLOCK:])
    header[386:495] = _listed(pieces, _PIECES_IN_HEADER) + _number(member.size)
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    starts = range(_PIECES_IN_HEADER, len(pieces), _PIECES_IN_BLOCK)
    more = (_listed(pieces[at : at + _PIECES_IN_BLOCK + 1], _PIECES_IN_BLOCK).ljust(_BLOCK, b"\0") for at in starts)
    return blocks[:-_BLOCK] + header + b"".join(more)
