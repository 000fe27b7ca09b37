"""The SWE-ReX dialect, through its real client."""

import asyncio
import io
import uuid
import zipfile

import pytest
import requests
import sandboxes
from swerex import exceptions as errors
from swerex.deployment.remote import RemoteDeployment
from swerex.runtime import abstract as rex


class Box:
    def __init__(self, runtime):
        self.id, self.url, self.key = runtime["id"], runtime["url"], runtime["key"]
        self.deployment = RemoteDeployment(host=self.url, auth_token=self.key, timeout=30)
        asyncio.run(self.deployment.start())

    def call(self, method, *request):
        return asyncio.run(getattr(self.deployment.runtime, method)(*request))

    def open(self, **fields):
        return self.call("create_session", rex.CreateBashSessionRequest(**fields))

    def sh(self, command, **fields):
        return self.call("run_in_session", rex.BashAction(command=command, **{"timeout": 60, **fields}))

    def talk(self, line, *expect):
        return self.sh(line, is_interactive_command=True, expect=expect)

    def interrupt(self, **fields):
        return self.call("run_in_session", rex.BashInterruptAction(**fields))

    def leave_running(self, command):
        """Returns once `command` has passed its `touch begun`."""
        with pytest.raises(errors.CommandTimeoutError):
            self.sh(command, timeout=0.2)
        sandboxes.until_exists(self.id, "begun")

    def execute(self, command, **fields):
        return self.call("execute", rex.Command(command=command, **fields))

    def read(self, path, **fields):
        return self.call("read_file", rex.ReadFileRequest(path=path, **fields)).content

    def post(self, route, request_id=None, **content):
        headers = {"X-API-Key": self.key, "X-Request-ID": request_id}
        return requests.post(f"{self.url}/{route}", headers=headers, timeout=60, **content)


@pytest.fixture(scope="module")
def runtime():
    with sandboxes.runtime() as made:
        yield made


@pytest.fixture
def box(runtime):
    box = Box(runtime)
    box.execute("rm -rf /workspace/*", shell=True)
    box.open()
    yield box
    box.call("close")


def test_a_session_keeps_its_state_and_its_output_verbatim(box):
    box.sh("cd /tmp; x='a!b'; twice() { echo \"$1$1\"; }")
    assert box.sh("pwd\n\ntwice \"$x\"\nprintf '\\t\\377 \\n\\n'").output == "/tmp\na!ba!b\n\t\\xff \n\n"
    assert [box.sh(nothing).output for nothing in ("", "\n \n", "# only a comment")] == ["", "", ""]
    assert box.sh("seq 300000").output == "".join(f"{n}\n" for n in range(1, 300001))
    assert box.sh("exit 4", check="silent").exit_code == 4
    assert box.sh("echo $x").output == "a!b\n"


def test_failures_raise_the_clients_own_exceptions(box):
    with pytest.raises(errors.NonZeroExitCodeError, match="(?s)^setup: .*exit code 9.*oops"):
        box.sh("echo oops; (exit 9)", error_msg="setup")
    with pytest.raises(errors.BashIncorrectSyntaxError) as caught:
        box.sh("touch ran\n(a")
    assert "syntax error" in caught.value.extra_info["bash_stderr"]
    assert box.sh("ls").output == ""
    with pytest.raises(errors.SessionExistsError):
        box.open()
    with pytest.raises(errors.SessionDoesNotExistError):
        box.sh("true", session="other")
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        box.execute(["no-such-program"])
    with pytest.raises(IsADirectoryError):
        box.read("/tmp")
    with pytest.raises(errors.CommandTimeoutError):
        box.execute("sleep 60", shell=True, timeout=0.1)
    assert box.post("execute", json={"command": 1}).status_code == 422


def test_close_frees_every_name_for_a_fresh_shell(box):
    box.call("write_file", rex.WriteFileRequest(path="a dir/rc", content="PS1='$ '; echo sourced; greeting=hi"))
    box.sh("old=1")
    box.call("close")
    assert box.open(startup_source=["/workspace/a dir/rc"]).output == "sourced\n"
    assert box.sh('echo "$greeting [$old]"').output == "hi []\n"


def test_a_command_queues_behind_a_timed_out_one_and_gets_its_output(box):
    box.leave_running("echo early; touch begun; until [ -e go ]; do sleep 0.05; done; echo late")
    with pytest.raises(errors.CommandTimeoutError, match="not started"):
        box.sh("touch never", timeout=0.1)
    box.execute(["touch", "go"])
    assert box.sh("ls -1").output == "early\nlate\nbegun\ngo\n"


def test_an_interrupt_returns_the_output_and_kills_what_ignores_it(box):
    assert box.interrupt().exit_code == 0
    box.leave_running("echo early; touch begun; sleep 600")
    assert box.interrupt().output == "early"
    assert box.sh("rm begun; echo next").output == "next\n"
    box.leave_running("sh -c 'trap \"\" INT; touch begun; sleep 600'")
    box.interrupt()
    assert box.sh("echo next").output == "Killed\nnext\n"


def test_an_interactive_program_is_talked_to_interrupted_and_left(box):
    assert box.talk("python3 -q", "nothing", r">>> \Z").expect_string == r">>> \Z"
    assert box.talk("print(6 * 7)", ">>> ").output == "42"
    assert box.talk("import time; print('sle' + 'eping'); time.sleep(600)", "sleeping").exit_code == 0
    assert "KeyboardInterrupt" in box.interrupt(expect=[">>> "], timeout=30).output
    assert box.sh("quit()\n", is_interactive_quit=True).expect_string == "SHELLPS1PREFIX"
    assert box.sh("echo back").output == "back\n"
    assert box.talk("echo plain").output == "plain"


def test_execute_follows_subprocess_run(box):
    assert box.execute(["env"], env={"ONLY": "this"}).stdout == "ONLY=this\n"
    assert box.execute("kill -TERM $$", shell=True).exit_code == -15
    assert box.execute(['echo "$0 $1"; cat', "a", "b"], shell=True).stdout == "a b\n"
    split = box.execute(r"printf 'a\r\n\377'; echo e >&2", shell=True)
    assert (split.stdout, split.stderr) == ("a\r\n\\xff", "e\n")


def test_a_read_honours_pythons_codecs_at_any_size(box, tmp_path):
    box.sh(r"printf 'caf\351\r\nx\r' >old")
    assert box.read("old", encoding="latin-1") == "café\nx\n"
    assert box.read("old", errors="backslashreplace") == "caf\\xe9\nx\n"
    with pytest.raises(errors.SwerexException, match="can't decode"):
        box.read("old")
    with pytest.raises(LookupError, match="klingon"):
        box.read("old", encoding="klingon")
    text = 'é✓"\\\0\n' * 400_000
    (tmp_path / "big").write_text(text)
    box.call("upload", rex.UploadRequest(source_path=str(tmp_path / "big"), target_path="/workspace/new/big"))
    assert box.read("new/big") == text


def test_a_folder_is_merged_in_and_a_bad_zip_is_refused(box, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "tool é").write_text("#!/bin/sh\necho ran")
    (tmp_path / "tool é").chmod(0o755)
    box.sh("mkdir into; touch into/kept")
    box.call("upload", rex.UploadRequest(source_path=str(tmp_path), target_path="/workspace/into"))
    assert box.sh("ls -d into/{empty,kept} | cat; into/tool*").output == "into/empty\ninto/kept\nran\n"
    climbing = io.BytesIO()
    with zipfile.ZipFile(climbing, "w") as archive:
        archive.writestr("../outside", "x")
    for content, cause in ((climbing.getvalue(), "leaves the folder"), (b"text", "cannot be unpacked")):
        refused = box.post("upload", files={"file": content}, data={"target_path": "into", "unzip": "true"})
        assert (refused.status_code, cause in refused.json()["detail"]) == (422, True)
    assert box.sh("ls").output == "into\n"


def test_any_earlier_request_id_gets_its_answer_again_and_runs_nothing(box):
    count = {"command": "echo x >>log; wc -l <log; false", "check": "silent"}
    first, failing, opening = (str(uuid.uuid4()) for _ in range(3))
    for _ in range(2):
        assert box.post("run_in_session", first, json=count).json()["output"] == "1\n"
        raised = box.post("run_in_session", failing, json={**count, "check": "raise"})
        assert (raised.status_code, raised.json()["swerexception"]["message"][-2:]) == (511, "2\n")
        assert box.post("create_session", opening, json={"session": "again"}).status_code == 200
    assert [box.post("run_in_session", json=count).json()["output"] for _ in range(2)] == ["3\n", "4\n"]
    assert box.post("run_in_session", first, json={"command": "other"}).status_code == 422


def test_a_killed_container_is_a_notice_at_the_start_of_the_next_output(box):
    box.sh("cd /tmp; export KEPT=yes")
    sandboxes.kill(box.id)
    assert box.read("/etc/hostname")
    notice, output = box.sh("echo $PWD $KEPT").output.split("\n", 1)
    assert (notice.startswith("[The sandbox was killed"), output) == (True, "/tmp yes\n")
    assert box.sh("echo once").output == "once\n"


def test_a_command_that_a_kill_cuts_off_is_an_answer_and_does_not_run_again(box):
    command = "echo early; echo x >>log; sleep 0.3; touch begun; sleep 600"
    cut = sandboxes.killed_during(box.id, "begun", lambda: box.sh(command, check="silent"))
    assert (cut.output.startswith("[The sandbox was killed"), cut.output[-6:], cut.exit_code) == (True, "early\n", 137)
    box.sh("rm begun")
    cut = sandboxes.killed_during(box.id, "begun", lambda: box.execute(command, shell=True))
    assert (cut.stderr.startswith("[The sandbox was killed"), cut.stdout, cut.exit_code) == (True, "early\n", 137)
    assert box.read("log") == "x\nx\n"


def test_a_notice_goes_where_a_programs_stderr_does(box):
    sandboxes.kill(box.id)
    apart = box.execute(["echo", "abc123"])
    assert (apart.stdout, apart.stderr.startswith("[The sandbox was killed")) == ("abc123\n", True)
    sandboxes.kill(box.id)
    merged = box.execute(["echo", "abc123"], merge_output_streams=True)
    assert (merged.stdout.startswith("[The sandbox was killed"), merged.stderr) == (True, "")


def test_a_notice_outlasts_a_syntax_error_and_its_session(box):
    sandboxes.kill(box.id)
    with pytest.raises(errors.BashIncorrectSyntaxError):
        box.sh("(a")
    box.call("close")
    box.open()
    assert box.sh("true").output.count("[The sandbox was killed") == 1


def test_a_notice_outlasts_a_timeout_and_an_interrupt(box):
    sandboxes.kill(box.id)
    with pytest.raises(errors.CommandTimeoutError):
        box.sh("sleep 600", timeout=0.1)
    box.interrupt()
    assert box.sh("true").output.startswith("[The sandbox was killed")
