"""The OpenHands SDK's remote conversation, and the routes that front-ends use beside it."""

import json
import os
import time
import uuid

import pytest
from manual import run_python
from openhands.sdk import (
    LLM,
    Agent,
    AgentContext,
    Conversation,
    Event,
    ImageContent,
    Message,
    RemoteWorkspace,
    Tool,
)
from openhands.sdk.context.condenser import LLMSummarizingCondenser
from openhands.sdk.conversation.exceptions import ConversationRunError
from openhands.sdk.conversation.impl.remote_conversation import RemoteConversation
from openhands.sdk.event import LLMConvertibleEvent
from openhands.sdk.security.confirmation_policy import AlwaysConfirm, ConfirmRisky
from openhands.sdk.security.llm_analyzer import LLMSecurityAnalyzer
from openhands.sdk.skills import KeywordTrigger, Skill
from openhands.sdk.tool.client_tool import ClientToolSpec
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.glob import GlobTool
from openhands.tools.grep import GrepTool
from openhands.tools.task_tracker import TaskTrackerTool
from openhands.tools.terminal import TerminalTool
from sandboxes import native
from scripted import ASIDE, KEY, PATIENCE, Model, call, terminal, turn, until
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

URL, API_KEY = os.environ["LIFEBOAT_URL"], os.environ["LIFEBOAT_API_KEY"]
TOOLS = [Tool(name=tool.name) for tool in (TerminalTool, FileEditorTool, TaskTrackerTool, GlobTool, GrepTool)]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MCP_SERVER = """
import json, sys
numbers = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
for request in map(json.loads, sys.stdin):
    given = request.get("params", {})
    result = {
        "initialize": {"protocolVersion": given.get("protocolVersion"), "capabilities": {"tools": {}},
                       "serverInfo": {"name": "sums", "version": "1"}},
        "tools/list": {"tools": [{"name": "add", "description": "Adds", "inputSchema": numbers}]},
        "tools/call": {"content": [{"type": "text", "text": str(sum(given.get("arguments", {}).values()))}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def llm_of(model, **settings):
    usual = {"api_key": KEY, "usage_id": "agent", "num_retries": 0}
    return LLM(model="openai/scripted", base_url=model.url, **usual | settings)


@pytest.fixture
def model():
    with Model() as server:
        yield server
        server.shutdown()


@pytest.fixture
def workspace():
    return RemoteWorkspace(host=URL, api_key=API_KEY, working_dir=f"/workspace/{uuid.uuid4().hex}")


@pytest.fixture
def start(model, workspace):
    opened = []

    def start(*script, agent=None, llm=None, **options):
        model.script.extend(script)
        agent = Agent(llm=llm_of(model, **llm or {}), tools=TOOLS, **agent or {})
        opened.append(Conversation(agent, workspace=workspace, visualizer=None, **options))
        return opened[-1]

    yield start
    for conversation in opened:
        # This ends its socket too, which `close` would otherwise wait five seconds for.
        workspace.client.delete(f"/api/conversations/{conversation.id}")
        conversation.close()


def ask(conversation, message="Go."):
    conversation.send_message(message)
    conversation.run(timeout=PATIENCE)


def events(conversation, kind):
    return [event for event in conversation.state.events if event.kind == kind]


def observations(conversation):
    return [event.observation for event in events(conversation, "ObservationEvent")]


def shell(workspace, command):
    result = workspace.execute_command(command, cwd=workspace.working_dir, timeout=PATIENCE)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def get(conversation, route, **params):
    return conversation.workspace.client.get(f"/api/conversations/{conversation.id}{route}", params=params).json()


def post(conversation, route, **body):
    conversation.workspace.client.post(f"/api/conversations/{conversation.id}{route}", json=body).raise_for_status()


def socket(conversation_id, query, **options):
    return connect(f"{URL.replace('http', 'ws')}/sockets/events/{conversation_id}?{query}", **options)


def as_stored(event):
    """A `stats` update that is sent after the run's end lists the calls too."""
    if getattr(event, "key", None) != "stats":
        return event
    sent = event.model_dump(mode="json")
    for metrics in sent["value"]["usage_to_metrics"].values():
        for calls in "costs", "response_latencies", "token_usages":
            metrics.pop(calls, None)
    return Event.model_validate(sent)


def test_every_tool_works_and_its_events_arrive_once_and_in_order(start, workspace, model):
    path, seen = f"{workspace.working_dir}/hi.sh", []
    conversation = start(
        call("task_tracker", command="plan", task_list=[{"title": "Greet"}]),
        call("file_editor", command="create", path=path, file_text="echo hello\n"),
        call("file_editor", command="str_replace", path="hi.sh", old_str="hello", new_str="ahoy"),
        turn(("glob", {"pattern": "*.sh"}), ("grep", {"pattern": "AHOY"}), ("nonsense", {}), text="Looking."),
        terminal("sh hi.sh; (exit 3)", summary="Try it"),
        turn(("think", {"thought": "Good."}), ("task_tracker", {})),
        callbacks=[seen.append],
    )
    ask(conversation)

    _, _, edited, globbed, grepped, ran, _, tracked, finished = observations(conversation)
    assert (edited.old_content, edited.new_content) == ("echo hello\n", "echo ahoy\n")
    assert globbed.files == grepped.matches == [path]
    assert (ran.text, ran.exit_code, ran.metadata.working_dir) == ("ahoy", 3, workspace.working_dir)
    assert [(task.title, task.status) for task in tracked.task_list] == [("Greet", "todo")]
    assert finished.text == get(conversation, "/agent_final_response")["response"] == "Done."
    actions = events(conversation, "ActionEvent")
    assert [len(action.thought) for action in actions[3:6]] == [1, 0, 0]
    assert (actions[5].action, actions[6].summary) == (None, "Try it")
    assert events(conversation, "AgentErrorEvent")[0].tool_call_id == actions[5].tool_call_id

    stored = [Event.model_validate(event) for event in get(conversation, "/events/search")["items"]]
    until(lambda: stored[-1].id in [event.id for event in seen])
    logged = [event for event in seen if getattr(event, "key", None) not in ("full_state", "progress")]
    assert [as_stored(event) for event in logged[: len(stored)]] == stored
    assert [event.timestamp for event in stored] == sorted({event.timestamp for event in stored})
    assert conversation.state.execution_status.value == "finished"
    assert KEY not in conversation.state.model_dump_json()


def test_a_prompt_is_answered_and_a_late_command_is_awaited_or_stopped(start, model):
    conversation = start(
        terminal("read -p 'Name? ' name; echo \"Hi $name\""),
        terminal("Ada", is_input=True),
        terminal("sleep 600", timeout=0.2),
        terminal("", timeout=0.1),
        terminal("C-c", is_input=True),
        terminal("echo ${name-forgotten}", reset=True),
    )
    ask(conversation)
    _, answered, late, polled, stopped, fresh, _ = observations(conversation)
    assert "waiting for input" in model.heard("tool")[0]
    assert answered.text.endswith("Hi Ada")
    assert (late.exit_code, late.timeout, polled.exit_code, stopped.timeout) == (-1, True, -1, False)
    assert fresh.text == "forgotten"


def test_a_run_is_seen_to_end_even_if_its_answer_is_late(start, workspace):
    conversation = start(terminal("true"))
    conversation.set_confirmation_policy(AlwaysConfirm())
    workspace.client.event_hooks["response"] = [lambda answer: time.sleep(answer.url.path.endswith("/run"))]
    conversation.send_message("Go.")
    conversation.run(poll_interval=0.1, timeout=PATIENCE)
    assert conversation.state.execution_status.value == "waiting_for_confirmation"


def test_only_risky_calls_wait_for_a_person(start, workspace, model):
    conversation = start(
        terminal("touch low", security_risk="LOW"),
        terminal("touch refused", security_risk="HIGH"),
        terminal("touch overruled"),
        terminal("touch allowed", security_risk="HIGH"),
    )
    conversation.set_security_analyzer(LLMSecurityAnalyzer())
    conversation.set_confirmation_policy(ConfirmRisky())
    ask(conversation)
    assert "security_risk" in model.steps[0]["tools"][0]["function"]["parameters"]["properties"]
    conversation.reject_pending_actions("Not that.")
    conversation.run(timeout=PATIENCE)
    assert "Not that." in model.heard("tool")[1]
    post(conversation, "/events", content=[{"type": "text", "text": "No, stop."}], run=True)
    until(lambda: len(model.steps) == 4 and get(conversation, "")["execution_status"] == "waiting_for_confirmation")
    post(conversation, "/events/respond_to_confirmation", accept=True)
    until(lambda: get(conversation, "")["execution_status"] == "finished")
    assert shell(workspace, "ls") == "allowed\nlow\n"


def test_limits_end_a_run_and_a_message_resumes_it(start, model):
    conversation = start(*[terminal("echo same") for _ in range(4)], max_iteration_per_run=3)
    with pytest.raises(ConversationRunError, match="MaxIterationsReached"):
        ask(conversation)
    conversation.run(blocking=False)
    until(lambda: get(conversation, "")["execution_status"] == "stuck")
    post(conversation, "/events", content="Try something else.", run=True)
    until(lambda: get(conversation, "")["execution_status"] == "finished")
    assert len(model.steps) == 5


def test_a_wrong_key_is_named_and_a_profile_replaces_it(start, workspace, model):
    conversation = start(llm={"api_key": "sk-mistaken"})
    with pytest.raises(ConversationRunError, match="LLMAuthenticationError"):
        ask(conversation)
    right = llm_of(model).model_dump(mode="json", context={"expose_secrets": True})
    workspace.client.post("/api/profiles/mended", json={"llm": right}).raise_for_status()
    post(conversation, "/switch_profile", profile_name="mended")
    workspace.client.delete("/api/profiles/mended").raise_for_status()
    conversation.run(blocking=False)
    until(lambda: conversation.state.execution_status.value == "finished")
    assert conversation.state.agent.llm.usage_id == "profile:mended"


def test_context_skills_notes_and_secrets_reach_the_model(start, workspace, model):
    skills = [
        Skill(name="always", content="Mind the tide."),
        Skill(name="knots", content="Use a bowline.", trigger=KeywordTrigger(keywords=["rope"])),
        Skill(name="charts", content="North is up.", description="Reading charts", is_agentskills_format=True),
    ]
    suffixes = {"system_message_suffix": "Be brief.", "user_message_suffix": "Over."}
    context = AgentContext(skills=skills, load_project_skills=True, **suffixes)
    script = call("invoke_skill", name="charts"), terminal("echo $TOKEN | tee token")
    conversation = start(*script, agent={"agent_context": context}, secrets={"TOKEN": "a-hidden-value"})
    shell(workspace, "echo Wear a jacket. > AGENTS.md")
    ask(conversation, "Fetch the ROPE.")

    [system], [user] = model.heard("system"), model.heard("user")
    assert all(part in system for part in ["Mind the tide.", "Be brief.", "Wear a jacket.", "Reading charts", "TOKEN"])
    assert "bowline" not in system
    assert all(part in user for part in ["Use a bowline.", "Over."])
    assert "North is up." in model.heard("tool")[0]
    assert "<secret-hidden>" in model.heard("tool")[1]
    assert shell(workspace, "cat token") == "a-hidden-value\n"
    assert (conversation.state.activated_knowledge_skills, conversation.state.invoked_skills) == (["knots"], ["charts"])
    assert list(conversation.state.secret_registry.secret_sources) == ["TOKEN"]


def test_images_reach_the_model(start, workspace, model):
    url = f"data:image/png;base64,{PIXEL}"
    conversation = start(call("file_editor", command="view", path="dot.png"))
    shell(workspace, f"echo {PIXEL} | base64 -d > dot.png")
    ask(conversation, Message(role="user", content=[ImageContent(image_urls=[url])]))
    assert json.dumps(model.steps[-1]).count(url) == 2
    assert observations(conversation)[0].content[1].image_urls == [url]


def test_mcp_and_client_tools_are_offered_and_called(start, model):
    servers = {"sums": {"command": "python3", "args": ["-c", MCP_SERVER]}}
    bell = ClientToolSpec(
        name="ring", description="Rings", parameters={"type": "object", "properties": {"times": {"type": "integer"}}}
    )
    script = call("add", a=2, b=3), call("ring", times="many"), call("ring", times=2)
    conversation = start(*script, agent={"mcp_config": servers}, client_tools=[bell])
    ask(conversation)
    assert {"add", "ring"} <= {tool.name for tool in events(conversation, "SystemPromptEvent")[-1].tools}
    added, malformed, rung, _ = (event.action for event in events(conversation, "ActionEvent"))
    assert (added.data, malformed, rung.times) == ({"a": 2, "b": 3}, None, 2)
    assert observations(conversation)[0].text.strip() == "5"


def test_a_streamed_reply_arrives_whole_and_is_stored_once(start):
    pieces, words = [], "Steady as she goes. " * 50
    conversation = start(turn(text=words), llm={"stream": True}, token_callbacks=[pieces.append])
    ask(conversation)
    assert "".join(piece.choices[0].delta.content for piece in pieces) == words
    assert events(conversation, "MessageEvent")[-1].llm_message.content[0].text == words


def test_a_long_history_is_condensed_and_every_call_is_billed(start, model):
    condenser = LLMSummarizingCondenser(llm=llm_of(model, usage_id="condenser"), max_size=12, keep_first=2)
    prices = {"input_cost_per_token": 0.01, "output_cost_per_token": 0.0}
    conversation = start(*[terminal(f"echo {n}") for n in range(12)], agent={"condenser": condenser}, llm=prices)
    ask(conversation, "Count.")
    assert max(len(step["messages"]) for step in model.steps) <= 12
    assert model.heard("user")[0] == "Count."
    assert ASIDE in model.heard("user")[1]
    condensations = events(conversation, "Condensation")
    assert condensations[0].forgotten_event_ids < {event.id for event in conversation.state.events}

    until(lambda: get(conversation, "")["title"] == ASIDE)
    conversation.condense()
    assert conversation.ask_agent("How far did you get?") == ASIDE
    assert "How far did you get?" in json.dumps(model.asides[-1])
    until(lambda: "ask-agent-llm" in conversation.state.stats.usage_to_metrics)
    metrics = conversation.state.stats.usage_to_metrics
    assert (len(metrics["agent"].token_usages), metrics["agent"].accumulated_cost) == (14, pytest.approx(14))
    assert len(metrics["condenser"].token_usages) == len(condensations) + 1


def test_a_fork_has_the_history_and_goes_its_own_way(start, workspace, model):
    source = start(turn(text="One."), turn(text="Two."), terminal("echo ${#TOKEN}"), secrets={"TOKEN": "twelve-chars"})
    ask(source, "First.")
    ask(source, "Second.")
    fork = source.fork(title="Branch", from_event_id=events(source, "MessageEvent")[1].id)
    ask(fork, "Instead.")
    assert model.heard("user") == ["First.", "Instead."]
    assert observations(fork)[0].text == "12"
    assert (get(fork, "")["title"], get(fork, "")["forked_from_conversation_id"]) == ("Branch", str(source.id))

    attached = RemoteConversation.attach(workspace, source.id, visualizer=None)
    story = [[e for e in one.state.events if isinstance(e, LLMConvertibleEvent)] for one in (source, attached, fork)]
    assert story[0] == story[1]
    assert story[0][:3] == story[2][:3]
    for one in (fork, attached):
        workspace.client.delete(f"/api/conversations/{one.id}")
        one.close()


def two_turns(conversation, model):
    """Each changes `note`. Returns the id of the event that ends the first."""
    model.script += [terminal("echo one > note"), turn(text="One."), terminal("echo two > note"), turn(text="Two.")]
    ask(conversation, "First.")
    ask(conversation, "Second.")
    return events(conversation, "MessageEvent")[1].id


def note_as_the_agent_finds_it(conversation, model):
    model.script.append(terminal("cat note"))
    ask(conversation, "Instead.")
    request = json.dumps(model.steps[-1]["messages"])
    said = ["First.", "echo one", "One.", "Second.", "echo two", "Two.", "Instead."]
    assert [words for words in said if words in request] == ["First.", "echo one", "One.", "Instead."]
    return [seen for seen in observations(conversation) if seen.kind == "TerminalObservation"][-1].text.splitlines()[-1]


@pytest.fixture
def alone(model):
    """A list of one conversation, on a runtime that nobody else uses. What a test adds to it is closed too."""
    agent = Agent(llm=llm_of(model), tools=TOOLS).model_dump(mode="json", context={"expose_secrets": True})
    made = native("POST", "/api/conversations", {"agent": agent, "runtime": {}})
    workspace = RemoteWorkspace(host=URL, api_key=API_KEY, working_dir=made["workspace"]["working_dir"])
    opened = [RemoteConversation.attach(workspace, uuid.UUID(made["id"]), visualizer=None)]
    yield opened
    for conversation in opened:
        workspace.client.delete(f"/api/conversations/{conversation.id}")
        conversation.close()


def test_navigating_takes_a_turn_back_with_its_files(alone, model):
    [conversation] = alone
    conversation.navigate_to(two_turns(conversation, model))
    assert note_as_the_agent_finds_it(conversation, model) == "one"


def test_navigating_leaves_the_files_that_others_use_and_says_so(start, model):
    start()
    conversation = start()
    conversation.navigate_to(two_turns(conversation, model))
    assert note_as_the_agent_finds_it(conversation, model) == "two"
    assert "the files were not" in json.dumps(model.steps[-1]["messages"])


def test_a_fork_from_an_event_has_the_files_of_that_moment(alone, model):
    [source] = alone
    fork = source.fork(from_event_id=two_turns(source, model))
    alone.append(fork)
    assert note_as_the_agent_finds_it(fork, model) == "one"
    read = {"kind": "exec", "argv": ["cat", "note"]}
    assert native("POST", f"/api/conversations/{source.id}/actions", read)["stdout"] == "two\n"


def test_events_can_be_paged_filtered_counted_and_fetched(start):
    conversation = start(turn(*[("think", {"thought": str(n)}) for n in range(5)]))
    conversation.set_title("Fixed")
    ask(conversation, "Find the Needle.")
    everything = get(conversation, "/events/search")["items"]
    for order, expected in [("TIMESTAMP", everything), ("TIMESTAMP_DESC", everything[::-1])]:
        pages = [get(conversation, "/events/search", limit=3, sort_order=order)]
        while page_id := pages[-1]["next_page_id"]:
            pages.append(get(conversation, "/events/search", limit=3, sort_order=order, page_id=page_id))
        assert [event for page in pages for event in page["items"]] == expected
    middle = everything[8]
    filters = [
        {},
        {"kind": "ActionEvent"},
        {"body": "needle", "source": "user"},
        {"timestamp__lt": middle["timestamp"]},
    ]
    assert [get(conversation, "/events/count", **only) for only in filters] == [len(everything), 6, 1, 8]
    assert get(conversation, f"/events/{middle['id']}") == middle
    assert get(conversation, "/events", event_ids=[middle["id"], str(uuid.uuid4())]) == [middle, None]


def test_conversations_can_be_searched_counted_and_fetched(start, workspace):
    older, newer = start(), start()
    older.pause()
    ids = [str(older.id), str(newer.id)]

    def find(route, **params):
        return workspace.client.get(f"/api/conversations{route}", params=params).json()

    first = find("/search", limit=1)
    assert (first["items"][0]["id"], first["next_page_id"]) == (ids[1], ids[0])
    assert find("/search", sort_order="UPDATED_AT_DESC")["items"][0]["id"] == ids[0]
    assert find("/count", status="paused") == 1
    assert [info and info["id"] for info in find("", ids=[*ids, str(uuid.uuid4())])] == [*ids, None]
    refusal = workspace.client.post(f"/api/conversations/{older.id}/load_plugin", json={"plugin_ref": "any"})
    assert (refusal.status_code, "plugins" in refusal.text) == (501, True)


def test_a_socket_checks_its_key_catches_up_and_takes_messages(start, model):
    conversation = start(turn(text="Here."))
    for conversation_id, key, code in [(conversation.id, "wrong", 4001), (uuid.uuid4(), API_KEY, 4004)]:
        with socket(conversation_id, f"session_api_key={key}") as refused, pytest.raises(ConnectionClosed) as closed:
            refused.recv(PATIENCE)
        assert closed.value.rcvd.code == code
    conversation.set_title("Fixed")
    ask(conversation)
    stored = get(conversation, "/events/search")["items"]
    since = f"resend_mode=since&after_timestamp={stored[3]['timestamp']}"
    with socket(conversation.id, f"session_api_key={API_KEY}&{since}") as late:
        frames = [json.loads(late.recv(PATIENCE)) for _ in stored[2:]]
        assert frames[0]["key"] == "full_state"
        assert [frame["id"] for frame in frames[1:]] == [event["id"] for event in stored[3:]]
        late.send(json.dumps({"role": "user", "content": [{"type": "text", "text": "More."}]}))
        until(lambda: model.heard("user") == ["Go.", "More."])


def test_a_subscriber_that_reads_nothing_holds_nobody_up_and_misses_nothing(start):
    # Each thought is in its event twice, so together they are far more than a socket's buffers hold.
    thoughts = [("think", {"thought": f"{n} {'x' * 50_000}"}) for n in range(150)]
    conversation = start(turn(*thoughts))
    with socket(conversation.id, f"session_api_key={API_KEY}", max_queue=1) as slow:
        slow.recv(PATIENCE)
        ask(conversation)
        expected = [event.id for event in events(conversation, "ActionEvent")]
        frames = (json.loads(slow.recv(PATIENCE)) for _ in range(10_000))
        actions = (frame["id"] for frame in frames if frame["kind"] == "ActionEvent")
        assert [next(actions) for _ in range(151)] == expected


def test_the_manuals_example_works(model):
    model.script = [terminal("echo ahoy")]
    run_python("openhands.md", llm=llm_of(model))["conversation"].close()
    assert "ahoy" in model.heard("tool")[0]
