import io
import tarfile

import pytest

COMMIT = "git add -A && git -c user.name=Test -c user.email=test@example.com commit -qm"
ODD = "-a b'\"$(touch pwned);é*"


@pytest.fixture
def repository(sh):
    sh(f"git init -qb main . && mkdir gone && echo old > edited && echo bye > gone/removed && {COMMIT} base")


def changes(found):
    return {str(change.path): change.status.value for change in found}


def test_any_bytes_under_any_name_go_up_and_come_down(workspace, tmp_path):
    payload, remote = bytes(range(256)) * 20_000, f"{workspace.working_dir}/new dir/{ODD}"
    assert workspace.file_upload(payload, remote).file_size == len(payload)
    assert workspace.file_download(remote, tmp_path / "down").success
    assert (tmp_path / "down").read_bytes() == payload


def test_a_bad_transfer_is_refused_and_changes_nothing(workspace, http, sh):
    here = workspace.working_dir
    for path, status in [(f"{here}/missing", 404), (here, 400), ("relative", 400)]:
        assert http.get("/api/file/download", params={"path": path}).status_code == status
    sh("echo kept > note")
    cut_short = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\nhalf'
    form = {"content-type": "multipart/form-data; boundary=x"}
    for request in [{"content": cut_short, "headers": form}, {"files": {"other": b""}}, {"json": {}}]:
        assert http.post("/api/file/upload", params={"path": f"{here}/note"}, **request).status_code == 422
    assert http.post("/api/file/create_directory", params={"path": f"{here}/note"}).status_code == 400
    assert sh("cat note") == "kept\n"


def test_folders_are_browsed_by_page(workspace, http, sh):
    sh("mkdir b A c .hidden && touch file && ln -s b link")

    def page(**params):
        found = http.get("/api/file/search_subdirs", params={"path": workspace.working_dir} | params).json()
        return [item["name"] for item in found["items"]], found["next_page_id"]

    assert page(limit=2) == (["A", "b"], "c")
    assert page(page_id="c") == (["c"], None)
    assert page(include_hidden=True, limit=1) == ([".hidden"], "A")
    assert http.get("/api/file/search_subdirs", params={"path": "/missing"}).status_code == 404
    assert http.get("/api/file/home").json()["home"] == sh("printf %s $HOME")


def test_changes_and_diffs_cover_odd_names_deleted_folders_and_nested_repositories(workspace, sh, repository):
    sh("printf 'new\\r\\nline\\r\\n' > edited && rm -r gone && git init -q nested && echo hi > nested/inner")
    workspace.file_upload(b"odd\n", f"{workspace.working_dir}/{ODD}")
    expected = {ODD: "ADDED", "edited": "UPDATED", "gone/removed": "DELETED", "nested/inner": "ADDED"}
    assert changes(workspace.git_changes(".")) == expected
    diffs = {path: workspace.git_diff(path) for path in expected}
    assert {path: (diff.original, diff.modified) for path, diff in diffs.items()} == {
        ODD: ("", "odd"),
        "edited": ("old", "new\nline"),
        "gone/removed": ("bye", ""),
        "nested/inner": ("", "hi"),
    }
    assert sh("find /workspace -name pwned") == ""


def test_a_branchs_own_commits_count_as_changes(workspace, http, sh, repository):
    sh(f"git checkout -qb work && echo new > edited && {COMMIT} 'the work'")
    here = {"path": workspace.working_dir}
    assert changes(workspace.git_changes(".")) == {"edited": "UPDATED"}
    assert http.get("/api/git/changes", params=here | {"ref": "HEAD"}).json() == []
    page = http.get("/api/git/commits", params=here | {"limit": 1}).json()
    [latest] = page["commits"]
    assert (latest["subject"], latest["author"], page["has_more"]) == ("the work", "Test", True)
    assert http.get(f"/api/git/commits/{latest['sha']}/changes", params=here).json() == [
        {"status": "UPDATED", "path": "edited"}
    ]
    file = {"path": f"{workspace.working_dir}/edited", "commit": latest["short_sha"]}
    assert http.get("/api/git/diff", params=file).json() == {"original": "old", "modified": "new"}


def test_git_refuses_what_it_cannot_answer(workspace, http, sh, repository):
    here = workspace.working_dir
    sh("head -c 2000000 /dev/zero > large")
    for route, params, cause in [
        ("changes", {"path": here, "ref": "--output=written"}, "not a git ref"),
        ("changes", {"path": here, "ref": "$(touch written)"}, "no commit"),
        ("diff", {"path": f"{here}/missing"}, "no file"),
        ("diff", {"path": f"{here}/large"}, "2000000 bytes"),
    ]:
        answer = http.get(f"/api/git/{route}", params=params)
        assert answer.status_code == 400 and cause in answer.json()["detail"], answer.text
    assert "written" not in sh("ls")


def test_outside_a_repository_there_are_no_changes(workspace, sh):
    sh("touch file")
    assert workspace.git_changes(".") == []
    assert workspace.git_diff("file").modified is None


def test_an_archive_is_a_patch_that_applies_or_a_tar_without_credentials(workspace, http, sh, repository):
    sh("echo new > edited && mkdir node_modules && touch node_modules/x build && printf '\\0\\1' > added")
    here = {"path": workspace.working_dir}
    patch = http.get("/api/file/archive", params=here).raise_for_status()
    assert patch.headers["x-archive-base-commit"] == sh("git rev-parse HEAD").strip()
    assert sh("git diff --cached --name-only") == ""
    workspace.file_upload(patch.content, f"{workspace.working_dir}.patch")
    applied = sh("git clone -q . $PWD.copy && cd $PWD.copy && git apply $OLDPWD.patch && git status --porcelain")
    assert applied.split() == ["M", "edited", "??", "added", "??", "build"]

    def names(**params):
        archive = http.get("/api/file/archive", params=here | {"format": "tar.gz"} | params).raise_for_status()
        with tarfile.open(fileobj=io.BytesIO(archive.content)) as tar:
            return {member.name.split("/", 1)[1] for member in tar if member.isfile()}

    assert names(exclude=["gone/removed", "add*"]) == {"edited", "build"}
    everything = names(use_default_excludes=False)
    assert {".git/HEAD", "node_modules/x"} <= everything and ".git/config" not in everything


def test_a_patch_has_every_tracked_change_and_the_files_of_new_repositories(workspace, http, sh, repository):
    sh(f"mkdir -p src/build dist && echo one > src/build/core.py && {COMMIT} more && echo two > src/build/core.py")
    sh("touch dist/staged dist/made && git add dist/staged && git init -q tool/inner && git init -q tool")
    sh("echo x > tool/main.rs && echo y > tool/inner/lib.rs")
    patch = http.get("/api/file/archive", params={"path": workspace.working_dir}).raise_for_status().text
    changed = [line.split(" b/")[-1] for line in patch.splitlines() if line.startswith("diff --git")]
    assert changed == ["dist/staged", "src/build/core.py", "tool/inner/lib.rs", "tool/main.rs"]
    if sh("id -u") == "0\n":
        sh("chown -R 1234 tool")
        assert "ownership" in http.get("/api/git/changes", params={"path": workspace.working_dir}).text


def test_skills_are_read_from_the_project_as_editors_save_them(workspace, http):
    files = {
        "AGENTS.md": "Be brief.",
        ".openhands/skills/docker.md": "\ufeff---\r\ntriggers:\r\n- docker\r\n---\r\nUse compose.\r\n",
        ".agents/skills/pdf/SKILL.md": "---\nname: pdf\ndescription: 'Reads: PDFs'\n---\nUse pdftotext.",
        ".agents/skills/pdf/references/notes.md": "Not a skill.",
        ".agents/skills/broken.md": "---\ntriggers: [\n---\nNo.",
    }
    for path, text in files.items():
        workspace.file_upload(text.encode(), f"{workspace.working_dir}/{path}")
    skills, _ = workspace.load_skills_from_agent_server()
    assert [(skill.name, skill.content, skill.get_triggers(), skill.get_skill_type()) for skill in skills] == [
        ("agents", "Be brief.", [], "repo"),
        ("docker", "Use compose.", ["docker"], "knowledge"),
        ("pdf", "Use pdftotext.", [], "agentskills"),
    ]
    [skipped] = http.post("/api/skills", json={"project_dir": workspace.working_dir, "load_public": False}).json()[
        "not_loaded"
    ]
    assert "broken.md" in skipped
