"""A client for Lifeboat. `Client` blocks and `AsyncClient` awaits; their methods are the same."""

from ._agent import AgentState, AsyncAgent
from ._async import AsyncClient
from ._blocking import Agent, Client, Process, Project, Runtime
from ._errors import Interrupted, LifeboatError, Unreachable
from ._local import local
from ._process import AsyncProcess
from ._project import AsyncProject
from ._runtime import AsyncRuntime
from ._types import (
    CheckpointInfo,
    FileChange,
    FileEvent,
    Observation,
    Output,
    PoolInfo,
    Recovery,
    Rewound,
    RuntimeInfo,
    RuntimeSpec,
    Step,
)

__all__ = [
    "Agent",
    "AgentState",
    "AsyncAgent",
    "AsyncClient",
    "AsyncProcess",
    "AsyncProject",
    "AsyncRuntime",
    "CheckpointInfo",
    "Client",
    "FileChange",
    "FileEvent",
    "Interrupted",
    "LifeboatError",
    "Observation",
    "Output",
    "PoolInfo",
    "Process",
    "Project",
    "Recovery",
    "Rewound",
    "Runtime",
    "RuntimeInfo",
    "RuntimeSpec",
    "Step",
    "Unreachable",
    "local",
]
