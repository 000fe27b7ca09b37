"""Snapshots, templates, ports and rules, and failures of the server."""

import os
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import (
    BaseHTTPRequestHandler,
    SimpleHTTPRequestHandler,
    ThreadingHTTPServer,
)

import httpx
import manual
import pytest
from e2b import (
    BuildException,
    Sandbox,
    SandboxException,
    SandboxQuery,
    Template,
    wait_for_file,
)
from e2b_support import kill_container, runtime_of
from sandboxes import KEY, URL, native, restart_server
from scripted import until

IMAGE = "lifeboat-test/debian"


def serving(handler, host="127.0.0.1"):
    server = ThreadingHTTPServer((host, 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_the_manuals_example_works():
    assert "E2B_DOMAIN=localhost" in manual.blocks("e2b.md", "sh")[0]
    manual.run_python("e2b.md")


def test_a_token_opens_only_its_own_sandbox(shared, own):
    other = own(Sandbox.create(IMAGE))
    for token, status in [(shared._envd_access_token, 200), (other._envd_access_token, 401), ("", 401)]:
        headers = {"E2b-Sandbox-Id": shared.sandbox_id, "X-Access-Token": token}
        assert httpx.get(f"{URL}/files?path=/etc/passwd", headers=headers, timeout=60).status_code == status
    assert httpx.get(f"{URL}/v2/sandboxes", headers={"X-API-Key": shared._envd_access_token}).status_code == 403


def test_snapshots_and_forks_have_the_files_and_say_what_they_lack(own):
    parent = own(Sandbox.create(envs={"FLAG": "blue"}))
    parent.files.write("/opt/stage", "one")
    snapshot = parent.create_snapshot().snapshot_id
    parent.files.write("/opt/stage", "two")
    for copy, stage in [(own(Sandbox.create(snapshot)), "one"), (own(parent.fork()[0]), "two")]:
        ran = copy.commands.run("cat /opt/stage; echo $FLAG $USER")
        assert ran.stdout == f"{stage}blue user\n"
        assert "none of its processes" in ran.stderr
    assert [Sandbox.delete_snapshot(snapshot) for _ in range(2)] == [True, False]


def test_a_written_file_is_safe_anywhere_and_copies_are_told_what_their_source_lost(own):
    parent = own(Sandbox.create())
    runtime = f"/api/runtimes/{runtime_of(parent.sandbox_id)}"
    container = native("GET", runtime)["container_id"]
    parent.files.write("/opt/stage", "written")
    assert native("GET", runtime)["unsaved_actions"] == 0
    unsaved = {"kind": "exec", "argv": ["sh", "-c", "touch begun; sleep 1000"]}
    httpx.post(f"{URL}{runtime}/actions", json=unsaved, headers={"X-API-Key": KEY, "Prefer": "respond-async"})
    until(lambda: parent.files.exists("begun"))
    subprocess.run(["docker", "rm", "--force", container], check=True, capture_output=True)
    assert parent.files.read("/opt/stage") == "written"
    snapshot = parent.create_snapshot().snapshot_id
    for sandbox in [own(parent.fork()[0]), own(Sandbox.create(snapshot)), parent]:
        assert "may be lost: exec `sh -c touch begun" in sandbox.commands.run("true").stderr
    Sandbox.delete_snapshot(snapshot)


def test_a_template_is_built_and_its_start_command_comes_back_after_a_kill(own, tmp_path):
    name = f"ship-{uuid.uuid4().hex}"
    (tmp_path / "it's $HOME.txt").write_text("keel")
    recipe = Template(file_context_path=tmp_path).from_image(IMAGE).copy("it's $HOME.txt", "yard/")
    recipe = recipe.set_envs({"MAST": "a 'tall' one"}).run_cmd('cat yard/* >built; echo "$MAST" >>built')
    built = Template.build(recipe.set_start_cmd("echo up >>starts; sleep 1000", wait_for_file("/home/user/starts")), name)
    sandbox = own(Sandbox.create(name))
    assert sandbox.commands.run("cat built starts; stat -c %U built").stdout == "keela 'tall' one\nup\nuser\n"
    kill_container(sandbox)
    assert "started again" in sandbox.commands.run("true").stderr
    until(lambda: sandbox.files.read("starts") == "up\nup\n")

    with pytest.raises(BuildException, match="no-such-tool"):
        Template.build(Template().from_image(IMAGE).run_cmd("no-such-tool"), name)
    assert Template.exists(name), "a failed build leaves the last good one"
    assert Sandbox.delete_snapshot(built.template_id)
    assert not Template.exists(name)


@pytest.mark.parametrize("is_public", [True, False])
def test_a_port_is_served_under_its_host(own, is_public):
    sandbox = own(Sandbox.create(network={"allow_public_traffic": is_public}))
    sandbox.files.write("page", "ahoy")
    sandbox.commands.run("python3 -m http.server 3000", background=True).disconnect()

    def visit(host=None, **headers):
        return httpx.get(f"{URL}/page", headers={"Host": host or sandbox.get_host(3000), **headers}, timeout=60)

    until(lambda: visit(**{"E2B-Traffic-Access-Token": sandbox.traffic_access_token}).text == "ahoy")
    assert (visit().text == "ahoy") == is_public
    guessed = sandbox.get_host(3000).replace(sandbox.sandbox_id, sandbox.sandbox_id[:32] + "0" * 24)
    assert visit(guessed).text != "ahoy"


def test_rules_become_a_policy_that_can_be_changed(own, tmp_path):
    (tmp_path / "chart").write_text("reef")
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path), "127.0.0.2") as origin:
        sandbox = own(Sandbox.create(allow_internet_access=False))
        fetch = f"curl -s http://127.0.0.2:{origin.server_port}/chart"
        assert "not in the allowlist" in sandbox.commands.run(fetch).stdout
        sandbox.update_network({"allow_out": ["127.0.0.2"], "deny_out": ["0.0.0.0/0"]})
        assert sandbox.commands.run(fetch).stdout == "reef"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"network": {"deny_out": ["127.0.0.2"]}}, "denyOut"),
        ({"network": {"mask_request_host": "localhost"}}, "maskRequestHost"),
        ({"mcp": {"any": {}}}, "mcp"),
        ({"template": str(uuid.UUID(int=0))}, "no template"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, named):
    with pytest.raises(SandboxException, match=named):
        Sandbox.create(**options)


def test_metrics_show_the_limits_and_the_use(own):
    sandbox = own(Sandbox.create())
    metric = until(lambda: sandbox.commands.run("true") and sandbox.get_metrics())[-1]
    assert 0 < metric.mem_used < metric.mem_total and metric.cpu_count == os.cpu_count()


def test_a_creation_whose_answer_a_gateway_lost_makes_one_sandbox(own):
    metadata, answers = {"voyage": uuid.uuid4().hex}, []

    class Gateway(BaseHTTPRequestHandler):
        """It gives the first request up while the server is at work on it."""

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if answers:
                answers.append(httpx.post(URL + self.path, content=body, headers=dict(self.headers), timeout=120))
            else:
                with socket.create_connection(("127.0.0.1", httpx.URL(URL).port)) as server:
                    server.sendall(self.raw_requestline + self.headers.as_bytes().replace(b"\n", b"\r\n") + body)
                    until(lambda: native("GET", f"/api/runtimes?label=e2b.voyage={metadata['voyage']}")["items"])
                answers.append(httpx.Response(504))
            self.send_response(answers[-1].status_code)
            self.send_header("Content-Length", str(len(answers[-1].content)))
            self.end_headers()
            self.wfile.write(answers[-1].content)

    name = f"slow-{uuid.uuid4().hex}"
    Template.build(Template().from_image(IMAGE).set_start_cmd("echo up >>starts", "test -e /tmp/ready"), name)
    with serving(Gateway) as gateway, ThreadPoolExecutor(1) as pool:
        made = pool.submit(Sandbox.create, name, metadata=metadata, api_url=f"http://127.0.0.1:{gateway.server_port}")
        until(lambda: answers)
        [runtime] = native("GET", f"/api/runtimes?label=e2b.voyage={metadata['voyage']}")["items"]
        native("POST", f"/api/runtimes/{runtime['id']}/actions", {"kind": "exec", "argv": ["touch", "/tmp/ready"]})
        sandbox = own(Sandbox.connect(made.result().sandbox_id))
    assert runtime_of(sandbox.sandbox_id) == runtime["id"]
    assert len(Sandbox.list(SandboxQuery(metadata=metadata)).next_items()) == 1
    assert sandbox.files.read("starts") == "up\n"
    Sandbox.delete_snapshot(name)


def test_a_command_and_the_timeout_outlive_the_server(own):
    sandbox = own(Sandbox.create(timeout=1000))
    end = sandbox.get_info().end_at
    started = sandbox.commands.run("echo ran >>runs; read -r _; cat runs", background=True, stdin=True, timeout=0)
    restart_server()
    again = Sandbox.connect(sandbox.sandbox_id, api_key=KEY).commands.connect(started.pid)
    again.send_stdin("\n")
    assert (again.wait().stdout, sandbox.get_info().end_at) == ("ran\n", end)
