"""A client for Lifeboat. `Client` blocks and `AsyncClient` awaits; their methods are the same."""

from ._async import AsyncClient, AsyncRuntime
from ._blocking import Client, Runtime
from ._errors import Interrupted, LifeboatError, Unreachable
from ._types import Observation, Recovery, RuntimeInfo, RuntimeSpec

__all__ = [
    "AsyncClient",
    "AsyncRuntime",
    "Client",
    "Interrupted",
    "LifeboatError",
    "Observation",
    "Recovery",
    "Runtime",
    "RuntimeInfo",
    "RuntimeSpec",
    "Unreachable",
]
