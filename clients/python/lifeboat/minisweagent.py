"""The mini-swe-agent environment `lifeboat.minisweagent.LifeboatEnvironment`.

`python -m lifeboat.minisweagent` is `mini-extra swebench`, with Lifeboat in the place of Docker.
"""

from __future__ import annotations

import os
import platform
import weakref
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal

import httpx
from minisweagent.exceptions import Submitted
from minisweagent.utils.serialize import recursive_merge
from pydantic import BaseModel, ConfigDict

from . import _harness
from ._blocking import Client
from ._errors import Interrupted, LifeboatError
from ._local import server_for_harness
from ._types import Recovery

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class LifeboatEnvironmentConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: str | None = None
    checkpoint: str | None = None
    as_docker: bool = True
    cwd: str = ""
    """The runtime's working directory; the image's if empty."""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    """Variables of this process that each command gets too."""
    timeout: float = 30
    interpreter: list[str] = ["bash", "-lc"]
    user: str | None = None
    persist: list[str] = []
    memory_mb: int | None = None
    cpus: float | None = None
    network: Literal["bridge", "none"] = "bridge"
    runtime_class: str | None = None
    labels: dict[str, str] = {}
    ttl_seconds: float | None = _harness.TTL_SECONDS


def _delete_forgotten(url: str, headers: dict[str, str], owner: int) -> None:
    """One plain request: the collector may call this on the client's own thread, or while Python shuts down."""
    if os.getpid() == owner:
        with suppress(httpx.HTTPError):
            httpx.delete(url, headers=headers, timeout=60)


def _unfinished(output: str, error: Exception) -> dict[str, Any]:
    extra = {"exception_type": type(error).__name__, "exception": str(error)}
    return {"output": output, "returncode": -1, "exception_info": str(error), "extra": extra}


class LifeboatEnvironment:
    """One runtime. It is deleted by `cleanup`, or else when this object is dropped or Python exits."""

    def __init__(self, **settings: Any) -> None:
        config = self.config = LifeboatEnvironmentConfig(**settings)
        if config.cwd == "/testbed" and not (config.image or config.checkpoint):
            raise ValueError(
                "`/testbed` needs the instance's `image`, which the SWE-bench runner gives to no custom class; "
                "run `python -m lifeboat.minisweagent` in its place, without `--environment-class`"
            )
        self._recoveries: list[Recovery] = []
        self._client = Client(*server_for_harness())
        self.runtime = self._client.create(
            **config.model_dump(exclude={"cwd", "env", "forward_env", "timeout", "interpreter", "labels"}),
            container={"command": _harness.IDLE_COMMAND} if config.as_docker and not config.checkpoint else {},
            working_dir=config.cwd or None,
            labels=_harness.labels("mini-swe-agent") | config.labels,
        )
        http = self._client._inner._http
        address = f"{http.url}/api/runtimes/{self.runtime.id}"
        self._finalizer = weakref.finalize(self, _delete_forgotten, address, http.headers, os.getpid())

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        timeout = timeout or self.config.timeout
        forwarded = {name: os.environ[name] for name in self.config.forward_env if name in os.environ}
        try:
            seen = self.runtime.exec(
                [*self.config.interpreter, action.get("command", "")],
                cwd=cwd or None,
                env=forwarded | self.config.env,
                timeout=timeout,
                # As with `docker exec`.
                on_timeout="keep" if self.config.as_docker else "stop",
                merge_output=True,
                max_output_bytes=_harness.MAX_OUTPUT_BYTES,
            )
        except LifeboatError as error:
            # A command that no process could be given, such as one with a NUL, is for the model to mend.
            if error.code == "invalid_request":
                return _unfinished("", error)
            raise
        self._recoveries += seen.recoveries
        if seen.status in ("timed_out", "running"):
            return _unfinished(seen.notice + seen.stdout, TimeoutError(f"The command timed out after {timeout:g} s"))
        try:
            code, preface = _harness.ending(seen)
        except Interrupted as error:
            return _unfinished(seen.stdout, error)
        first_line, _, submission = seen.stdout.lstrip().partition("\n")
        if code == 0 and first_line.strip() == _SUBMIT:
            if _harness.has_loss(seen):
                refusal = "Nothing was submitted. Check your work, then submit again."
                return {"output": preface + refusal, "returncode": 1, "exception_info": ""}
            if seen.truncated:
                raise LifeboatError("too_large", f"the submission is longer than {_harness.MAX_OUTPUT_BYTES} bytes")
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {"output": preface + seen.stdout, "returncode": code, "exception_info": ""}

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        # The sandbox is Linux even where this process is not, and the prompts choose their advice by it.
        system = platform.uname()._asdict() | {"system": "Linux"}
        return dict(recursive_merge(self.config.model_dump(), system, more))

    def serialize(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        config = {"environment": self.config.model_dump(mode="json"), "environment_type": kind}
        return {"info": {"config": config, "lifeboat_recoveries": list(map(asdict, self._recoveries))}}

    def cleanup(self) -> None:
        if self._finalizer.detach():
            with self._client:
                self.runtime.delete()


if __name__ == "__main__":
    from minisweagent import environments
    from minisweagent.run.benchmarks.swebench import app

    # The runner passes an instance's image only to classes that it knows by name.
    environments._ENVIRONMENT_MAPPING["docker"] = "lifeboat.minisweagent.LifeboatEnvironment"
    app()
