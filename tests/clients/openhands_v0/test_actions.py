"""The V0 action server, through its real client."""

import asyncio
import http.client
import json
import select
import socket
import threading
import time
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import sandboxes
from openhands.core.config.mcp_config import MCPStdioServerConfig
from openhands.events import action as act
from openhands.events.event import FileReadSource
from openhands.events.observation import ErrorObservation
from openhands.mcp.utils import fetch_mcp_tools_from_config

NOTICE = "[The sandbox was killed"


def cell(rt, code, timeout=60):
    return rt.send(act.IPythonRunCellAction(code=code, include_extra=False), timeout).content


def post(rt, command, **fields):
    """Sends a request, and leaves its answer unread."""
    url = urlsplit(rt.runtime_url)
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    body = json.dumps({"action": {"action": "run", "args": {"command": command, "blocking": True}, **fields}})
    connection.request("POST", f"{url.path}/execute_action", body, {"X-Session-API-Key": rt.session_api_key})
    return connection


def content(connection):
    return json.load(connection.getresponse())["content"]


def test_a_command_reports_its_screen_and_its_prompt(rt):
    script = "mkdir bin; ln -s /bin/true bin/python; PATH=$PWD/bin:$PATH; cd bin; sleep 0 & printf ' a  \\n1\\r2\\n'"
    seen = rt.sh(script)
    facts = seen.metadata
    assert (seen.content, seen.exit_code, facts.working_dir) == ("a\n2", 0, "/workspace/bin")
    assert rt.sh("echo $! $(id -un) $HOSTNAME $GREETING").content == f"{facts.pid} root {facts.hostname} ahoy"
    assert (facts.username, facts.py_interpreter_path) == ("root", "/workspace/bin/python")
    assert rt.sh("exit 3").exit_code == 3
    assert rt.sh("pwd").content == "/workspace/bin"


def test_long_output_keeps_both_ends_unless_it_is_hidden(rt):
    whole = "\n".join(map(str, range(1, 100001)))
    cut = f"{whole[:15000]}\n[... Observation truncated due to length ...]\n{whole[-15000:]}"
    assert rt.sh("seq 100000").content == cut
    assert rt.sh("seq 100000", hidden=True).content == whole


def test_only_statements_on_lines_of_their_own_are_refused(rt):
    assert "Cannot execute multiple commands at once" in rt.sh("touch a\ntouch b").content
    assert rt.sh("# a comment\necho a &&\n echo \\\n b; cat <<END\nc\nd\nEND").content == "a\nb\nc\nd"
    assert rt.sh("ls").content == ""


def test_a_silent_command_can_be_polled_typed_into_suspended_and_worked_around(rt):
    quiet = rt.run(act.CmdRunAction(command="touch begun; read -r line; echo got $line; cat"))
    assert (quiet.exit_code, "no new output after 1 seconds" in quiet.metadata.suffix) == (-1, True)
    sandboxes.until_exists(rt.runtime_id, "begun")
    polled = rt.sh("", timeout=0.2)
    assert polled.metadata.prefix == "[Below is the output of the previous command.]\n"
    assert "timed out after 0.2 seconds" in polled.metadata.suffix
    assert "is NOT executed" in rt.sh("touch never").metadata.suffix
    assert rt.sh("ls; pwd", is_static=True, cwd="/workspace").content == "begun\n/workspace"
    typed = rt.sh("this", is_input=True, timeout=0.2)
    ended = rt.sh("C-d", is_input=True)
    assert (typed.content + ended.content, ended.exit_code) == ("got this", 0)
    rt.sh("sh -c 'touch sleeping; exec sleep 600'", timeout=0.1)
    sandboxes.until_exists(rt.runtime_id, "sleeping")
    assert rt.sh("C-z", is_input=True).exit_code == 148
    assert rt.sh("kill -9 %%; wait; true").exit_code == 0
    assert rt.sh("").content.startswith("ERROR: No previous running command")


def test_cells_keep_state_follow_the_shell_and_have_the_skills(rt):
    assert cell(rt, "import os, time; kept = os.environ['GREETING']") == "[Code executed successfully with no output]"
    assert cell(rt, "time.sleep(600)", timeout=0.5) == "[Execution timed out (0.5 seconds).]"
    rt.sh("mkdir sub; cd sub; seq 300 >numbers")
    assert cell(rt, "here = os.getcwd(); os.chdir('/'); kept, here") == "('ahoy', '/workspace/sub')"
    assert cell(rt, "os.getcwd()") == "'/'"
    assert "ZeroDivisionError" in cell(rt, "os.chdir(here); 1 / 0")
    assert cell(rt, "open_file('numbers'); scroll_down()").endswith("\n200|200")
    assert cell(rt, "search_dir('299'); find_file('numb')").splitlines()[1::2] == ["numbers (Line 299): 299", "numbers"]
    cell(rt, "file_editor('insert', 'numbers', insert_line=1, new_str='x')")
    cell(rt, "file_editor('str_replace', 'numbers', old_str='x', new_str='y')")
    assert cell(rt, "print(file_editor('view', 'numbers', view_range=[2, 3]))") == "     2\ty\n     3\t2"


def test_every_way_to_change_a_file_keeps_its_line_ends_and_shares_one_history(connect):
    rt = connect(as_openhands=True)
    rt.sh(r"printf 'a\r\nb\r\n' >dos")
    assert "Edited" in cell(rt, "file_editor('insert', 'dos', insert_line=1, new_str='x\\ny')")
    rt.write(act.FileWriteAction(path="dos", content="A", start=0, end=1))
    assert rt.read(act.FileReadAction(path="dos")).content == "A\r\nx\r\ny\r\nb\r\n"
    assert cell(rt, "print(file_editor('str_replace', 'dos', old_str='absent'))").startswith("ERROR:\n")
    cell(rt, "file_editor('undo_edit', 'dos')")
    rt.edit(act.FileEditAction(path="/workspace/dos", command="undo_edit"))
    assert rt.read(act.FileReadAction(path="dos")).content == "a\r\nb\r\n"
    rt.close()


def test_a_long_listing_is_whole(rt):
    rt.sh("touch $(seq 2500)")
    assert len(rt.list_files()) == 2500


def test_reads_and_writes_take_line_ranges_from_the_shells_directory(rt):
    rt.sh("mkdir sub; cd sub; printf '\\0' >binary; printf '\\351' >latin; printf '\\211PNG' >a.png")
    assert rt.write(act.FileWriteAction(path="notes", content="a\nb\nc")).path == "/workspace/sub/notes"
    rt.write(act.FileWriteAction(path="notes", content="B1\nB2", start=1, end=2))
    assert rt.sh("stat -c %a notes; cat notes").content == "664\na\nB1\nB2\nc"
    assert rt.read(act.FileReadAction(path="notes", start=1, end=3)).content == "B1\nB2\n"
    assert rt.read(act.FileReadAction(path="a.png")).content == "data:image/png;base64,iVBORw=="
    assert isinstance(rt.read(act.FileReadAction(path="latin")), ErrorObservation)
    for source in FileReadSource:
        assert rt.read(act.FileReadAction("/workspace/sub/binary", impl_source=source)).content == "ERROR_BINARY_FILE"


def test_the_editor_takes_arguments_as_models_send_them(rt):
    def edit(command, **fields):
        return rt.edit(act.FileEditAction(path="/workspace/poem", command=command, **fields))

    edit("create", file_text="red\nblue\n")
    assert edit("insert", insert_line="1", new_str="green").diff.splitlines()[2:] == ["@@ -1,0 +2 @@", "+green"]
    assert "`old_str` is not unique in /workspace/poem (lines 1, 2" in edit("str_replace", old_str="re").content
    edit("str_replace", old_str="red\n")
    assert edit("rewrite").content.startswith("ERROR:\n")
    assert rt.sh("cat poem").content == "green\nblue"


def test_browsing_with_no_chromium_is_refused_in_plain_words(rt):
    refusal = rt.browse(act.BrowseURLAction(url="http://localhost/"))
    assert (isinstance(refusal, ErrorObservation), "no Chromium" in refusal.content) == (True, True)


def test_a_page_is_read_and_used(connect):
    rt = connect(runtime_container_image="lifeboat-test/chromium")
    rt.sh("""echo '<h1>Tides</h1><input><button onclick="this.innerText = previousSibling.value">Set</button>' >a.html""")
    page = rt.browse(act.BrowseURLAction(url="file:///workspace/a.html"))
    assert "# Tides" in page.content and page.screenshot.startswith("data:image/png;base64,iVBOR")
    assert '[2] button "Set"' in rt.browse_interactive(act.BrowseInteractiveAction("noop(0)")).content
    used = rt.browse_interactive(act.BrowseInteractiveAction("fill('1', 'High')\nclick('2')\nclick('9')"))
    assert '[2] button "High"' in used.content and "no element 9" in used.last_browser_action_error
    rt.close()


def test_a_folder_goes_in_and_comes_out_the_same(rt, tmp_path):
    files = {"tree/é.bin": bytes(range(256)) * 4096, "tree/Deep/" + "x" * 150: b""}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    rt.copy_to(str(tmp_path / "tree"), "/workspace/in", recursive=True)
    assert rt.list_files("in/tree") == ["Deep/", "é.bin"]
    for path, expected in (("/workspace/in", files), ("/workspace/in/tree/é.bin", {"é.bin": files["tree/é.bin"]})):
        download = rt.copy_from(path)
        with zipfile.ZipFile(download) as archive:
            assert {name: archive.read(name) for name in archive.namelist()} == expected
        download.unlink()


def test_mcp_servers_run_in_the_sandbox_and_can_be_added_to(rt):
    def offered(*names):
        servers = [MCPStdioServerConfig(name=n, command="python3", args=["/tmp/calculator.py"]) for n in names]
        rt.config.mcp.sse_servers.clear()
        return [tool["function"]["name"] for tool in asyncio.run(fetch_mcp_tools_from_config(rt.get_mcp_config(servers)))]

    rt.copy_to(str(Path(__file__).with_name("calculator.py")), "/tmp")
    assert offered("one") == ["add"]
    assert offered("one", "two") == ["one_add", "two_add"]
    assert "sum=5" in asyncio.run(rt.call_tool_mcp(act.MCPAction(name="two_add", arguments={"a": 2, "b": 3}))).content


def test_a_resend_runs_once_and_a_repeat_runs_again(rt):
    command = "echo x >>log; until [ -e go ]; do sleep 0.02; done; wc -l <log"
    lost = post(rt, command)
    sandboxes.until_exists(rt.runtime_id, "log")
    lost.close()
    rt.sh("touch go", is_static=True)
    assert rt.sh("wc -l <log").content == "1"
    assert [content(post(rt, command)) for _ in range(3)] == ["1", "2", "3"]
    assert [content(post(rt, command, id=number)) for number in (7, 7, 8, 7)] == ["4", "4", "5", "4"]


def losing_proxy(address):
    """Passes everything on but the first answer, in whose place it hangs up. Returns its own address."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        for loses in (True, False):
            with listener.accept()[0] as near, socket.create_connection((address.hostname, address.port)) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 20):
                    if ready is far and loses:
                        break
                    (near if ready is far else far).sendall(data)

    threading.Thread(target=serve, daemon=True).start()
    return address._replace(netloc=f"127.0.0.1:{listener.getsockname()[1]}").geturl()


def test_the_clients_resend_after_a_lost_answer_runs_nothing_twice(rt, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rt, "runtime_url", losing_proxy(urlsplit(rt.runtime_url)))
        assert [rt.sh("echo x >>log; wc -l <log").content for _ in range(2)] == ["1", "2"]


def test_a_request_whose_answer_was_left_unread_is_resent_at_once(rt):
    unread = post(rt, "echo x >>log; wc -l <log")
    select.select([unread.sock], [], [], 60)
    unread.close()
    assert rt.list_files() == ["log"]
    assert content(post(rt, "echo x >>log; wc -l <log")) == "1"


def test_the_clients_repeat_runs_again_after_its_connection_has_expired(rt):
    assert rt.sh("echo x >>log; wc -l <log").content == "1"
    time.sleep(5.5)
    assert rt.sh("echo x >>log; wc -l <log").content == "2"


def test_a_killed_container_is_an_observation_and_the_run_goes_on(rt):
    rt.sh("mkdir sub; cd sub")
    command = "echo early; echo x >>log; sleep 0.3; touch begun; sleep 600"
    cut = sandboxes.killed_during(rt.runtime_id, "sub/begun", lambda: rt.sh(command))
    assert (cut.content.startswith(NOTICE), cut.content[-5:], cut.exit_code) == (True, "early", 137)
    sandboxes.kill(rt.runtime_id)
    assert rt.list_files() == ["sub/"]
    assert rt.sh("cat log", hidden=True).content == "x"
    notice, printed = cell(rt, "find_file('begun')").split("\n", 1)
    assert (notice.startswith(NOTICE), printed[-6:]) == (True, "\nbegun")
    assert rt.sh("echo $GREETING").content == "ahoy"
