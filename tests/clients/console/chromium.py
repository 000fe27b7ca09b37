#!/usr/bin/env python3
"""Starts Chromium with no way to hear of changes to the network.

Each container that starts or stops on this machine is one, at which Chromium fails its requests with
ERR_NETWORK_CHANGED, even those to loopback. No switch turns that off, so a seccomp filter denies it netlink sockets.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER, FIRST_ARGUMENT = 0, 16
FAIL_WITH, ALLOW = 0x0005_0000, 0x7FFF_0000
SET_SECCOMP, SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2

# Each is an operation, how many to skip if it holds, how many if not, and its operand.
FILTER = [
    (LOAD, 0, 0, CALL_NUMBER),
    (JUMP_IF_EQUAL, 0, 3, SOCKET_CALL),
    (LOAD, 0, 0, FIRST_ARGUMENT),
    (JUMP_IF_EQUAL, 0, 1, socket.AF_NETLINK),
    (RETURN, 0, 0, FAIL_WITH | errno.EAFNOSUPPORT),
    (RETURN, 0, 0, ALLOW),
]

# The browser's own pages and spare processes, which halve the speed at which a window opens.
UNWANTED = (
    "InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,"
    "PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument"
)


def prctl(*arguments):
    if ctypes.CDLL(None, use_errno=True).prctl(*map(ctypes.c_ulong, arguments)):
        raise OSError(ctypes.get_errno(), "prctl")


if __name__ == "__main__":
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in FILTER))
    program = ctypes.create_string_buffer(struct.pack("HP", len(FILTER), ctypes.addressof(code)))
    prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    prctl(SET_SECCOMP, FILTER_MODE, ctypes.addressof(program), 0, 0)
    # A second such switch would replace Playwright's.
    arguments = [f"{given},{UNWANTED}" if given.startswith("--disable-features=") else given for given in sys.argv[1:]]
    os.execvp("chromium", ["chromium", *arguments])
