"""The SDK's presets, hooks, sub-agents and browser, each with the container and then the server killed on the way."""

from pathlib import Path

import pytest
from openhands.sdk import LLM, Agent, Conversation, Event, RemoteWorkspace, Tool
from openhands.sdk.hooks import HookConfig
from openhands.sdk.security import (
    EnsembleSecurityAnalyzer,
    PatternSecurityAnalyzer,
    PolicyRailSecurityAnalyzer,
)
from openhands.sdk.security.confirmation_policy import ConfirmRisky
from openhands.tools.preset.default import get_default_agent, register_builtins_agents
from openhands.tools.preset.gemini import get_gemini_agent
from openhands.tools.preset.gpt5 import get_gpt5_agent
from openhands.tools.preset.planning import get_planning_agent
from openhands.tools.task import TaskToolSet
from openhands.tools.terminal import TerminalTool
from sandboxes import KEY as API_KEY
from sandboxes import URL, kill, native, restart_server, runtime, until_exists
from scripted import KEY, Model, call, terminal, turn, until

# A step at which the container is killed and then the server, while the model thinks.
KILLS = "kills"


class Saboteur(Model):
    def reply(self, request):
        if request.get("tools") and self.script[:1] == [KILLS]:
            self.script.pop(0)
            kill(self.runtime_id)
            restart_server()
            # The server that asked is dead, and the next one asks again.
            return turn(text="Unheard.")
        return super().reply(request)

    def handle_error(self, *_):
        pass


class Run:
    def __init__(self, model, made):
        self.model, self.runtime_id = model, made["id"]
        self.workspace = RemoteWorkspace(host=made["url"], api_key=API_KEY, working_dir="/workspace")
        self.llm = LLM(model="openai/scripted", base_url=model.url, api_key=KEY, usage_id="agent", num_retries=0)
        model.runtime_id = self.runtime_id

    def start(self, agent, *script, **options):
        self.model.script.extend(script)
        self.conversation = Conversation(agent, workspace=self.workspace, visualizer=None, **options)
        self.path = f"/api/conversations/{self.conversation.id}"
        self.conversation.send_message("Go.")
        return self.conversation

    def until(self, status="finished"):
        """Runs, and gives the events as the SDK reads them."""

        def stopped():
            try:
                return native("GET", self.path)["execution_status"] != "running"
            except OSError:
                return False

        self.conversation.run(blocking=False)
        until(stopped)
        info = native("GET", self.path)
        assert (info["execution_status"], info["unsupported"]) == (status, []), native("GET", f"{self.path}/log")
        return [Event.model_validate(event) for event in native("GET", f"{self.path}/events/search?limit=100")["items"]]

    def sh(self, command):
        return native("POST", f"/api/runtimes/{self.runtime_id}/actions", {"kind": "run", "command": command})["output"]


@pytest.fixture
def run(request):
    with Saboteur() as model, runtime(image=getattr(request, "param", None)) as made:
        assert made["url"].startswith(URL)
        run = Run(model, made)
        yield run
        native("DELETE", run.path)
        run.conversation.close()
        model.shutdown()


def of_kind(events, kind):
    return [event for event in events if event.kind == kind]


def answers(events):
    assert not of_kind(events, "AgentErrorEvent")
    return [event.observation for event in of_kind(events, "ObservationEvent")]


def patch(body):
    return call("apply_patch", patch=f"*** Begin Patch\n{body}\n*** End Patch")


def test_the_gpt5_preset_patches_and_is_told_that_it_has_no_browser(run):
    run.start(get_gpt5_agent(run.llm), patch("*** Add File: a\n+1"), KILLS, patch("*** Update File: a\n-1\n+2"))
    events = run.until()
    assert [answer.is_error for answer in answers(events)] == [False] * 3
    assert "The sandbox was killed" in run.model.heard("tool")[1]
    assert run.sh("cat a") == "2\n"
    assert ["no Chromium" in event.value[0] for event in events if getattr(event, "key", "") == "left_out"] == [True]


def test_the_gemini_preset_writes_edits_reads_and_lists(run):
    run.start(
        get_gemini_agent(run.llm, cli_mode=True),
        call("write_file", file_path="d/a", content="one\n"),
        KILLS,
        call("edit", file_path="d/a", old_string="one", new_string="two"),
        turn(("read_file", {"file_path": "d/a"}), ("list_directory", {"recursive": True})),
    )
    written, edited, read, listed, _ = answers(run.until())
    assert (written.is_new_file, edited.replacements_made, read.text) == (True, 1, "two\n")
    assert "d/a (4 bytes)" in listed.text


def test_the_planning_preset_changes_only_its_plan(run):
    def create(path):
        return call("planning_file_editor", command="create", path=path, file_text="Plan")

    run.start(get_planning_agent(run.llm), create("/workspace/code"), KILLS, create("/workspace/.agents_tmp/PLAN.md"))
    assert [answer.is_error for answer in answers(run.until())] == [True, False, False]
    assert "TESTING AND VALIDATION" in run.model.heard("system")[0]
    assert run.sh("cat .agents_tmp/PLAN.md; ls") == "Plan"


def test_a_hook_that_is_cut_off_allows_nothing_and_runs_once(run):
    guard = "echo hook >>log; test -e begun || { touch begun; sleep 600; }"
    hooks = HookConfig.from_dict({"PreToolUse": [{"matcher": "terminal", "hooks": [{"command": guard}]}]})
    agent = Agent(llm=run.llm, tools=[Tool(name=TerminalTool.name)])
    run.start(agent, terminal("echo first >>log"), KILLS, terminal("echo second >>log"), hook_config=hooks)
    run.conversation.run(blocking=False)
    until_exists(run.runtime_id, "/workspace/begun")
    kill(run.runtime_id)
    until(lambda: len(run.model.steps) == 3)
    events = run.until()
    assert [event.blocked for event in of_kind(events, "HookExecutionEvent")] == [True, False]
    assert [event.rejection_source for event in of_kind(events, "UserRejectObservation")] == ["hook"]
    assert run.sh("cat log") == "hook\nhook\nsecond\n"
    assert run.conversation.state.hook_config == hooks


def test_a_sub_agent_goes_on_and_reports(run):
    register_builtins_agents(enable_browser=False)
    run.start(
        Agent(llm=run.llm, tools=[Tool(name=TaskToolSet.name)]),
        call("task", prompt="Count.", subagent_type="bash-runner"),
        terminal("echo 1 >>log"),
        KILLS,
        terminal("echo 2 >>log"),
        turn(text="There are two."),
    )
    report, _ = answers(run.until())
    assert (report.status, report.subagent) == ("completed", "bash-runner")
    assert "There are two." in report.text.splitlines()
    assert native("GET", run.path)["sub_conversation_ids"] == [report.task_id]
    assert run.sh("cat log") == "1\n2\n"


def test_the_analyzers_take_the_patterns_that_the_sdk_sends(run):
    agent = Agent(llm=run.llm, tools=[Tool(name=TerminalTool.name)])
    conversation = run.start(agent, terminal("touch a"), terminal("sudo rm a"))
    analyzers = [PatternSecurityAnalyzer(), PolicyRailSecurityAnalyzer()]
    conversation.set_security_analyzer(EnsembleSecurityAnalyzer(analyzers=analyzers))
    conversation.set_confirmation_policy(ConfirmRisky())
    assert len(answers(run.until("waiting_for_confirmation"))) == 1


@pytest.mark.parametrize("run", ["lifeboat-test/chromium"], indirect=True)
def test_the_default_agent_books_a_berth_in_the_browser(run):
    run.workspace.file_upload(Path(__file__).parents[1] / "harbour.py", "/workspace/harbour.py")
    serve = terminal("python3 harbour.py & until [ -e /dev/shm/serving ]; do sleep 0.02; done")
    run.start(
        get_default_agent(run.llm),
        serve,
        call("browser_navigate", url="http://localhost:8080/"),
        call("browser_get_state", include_screenshot=True),
        call("browser_type", index=1, text="Anna"),
        call("browser_click", index=3),
        KILLS,
        serve,
        call("browser_get_content"),
        call("browser_get_storage"),
    )
    _, _, state, _, _, _, content, storage, _ = answers(run.until())
    assert state.screenshot_data.startswith("iVBOR") and '"text":"Book"' in state.text
    assert "boat=Anna" in content.text and "started again" in content.text
    assert '"value":"Anna"' in storage.text
    assert run.sh("cat posts") == "boat=Anna&size=Small\n"
