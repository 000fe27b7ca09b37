// The fields that give a new sandbox its files: a repository that is cloned there, or a folder of this machine.

import { ApiError, freshKey, post, upload } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { tar, wantedFiles } from "../lib/folder.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { button, field, given, textInput } from "./controls.js";

/** So that the agent can use `git diff`. An image need not have git. */
const COMMIT_AS_IT_CAME = `command -v git >/dev/null || exit 0
git init --quiet && git add --all --force &&
git -c user.name=Lifeboat -c user.email=lifeboat@localhost commit --quiet --allow-empty --message 'The project as it came'`;

export function projectFields() {
  let files = null;
  const repository = textInput({ placeholder: "https://…/project.git", oninput: forgetFolder });
  const picker = h("input", { type: "file", webkitdirectory: true, hidden: true, onchange: pick });
  const picked = h("small.muted", { role: "status" });

  function forgetFolder() {
    files = null;
    fill(picked);
    // It would be stored in the clear, in the sandbox and in the list of actions.
    repository.setCustomValidity(/^\s*https?:\/\/[^/]*@/i.test(repository.value) ? t("project.no_password") : "");
  }

  function pick() {
    repository.value = "";
    forgetFolder();
    const all = [...picker.files];
    picker.value = "";
    files = wantedFiles(all);
    const name = all[0]?.webkitRelativePath.split("/")[0] ?? "";
    files.then(({ length }) => fill(picked, t("project.picked", { name, count: count(length), ignored: count(all.length - length) })), (error) => fill(picked, error.message));
  }

  async function run(runtime, argv) {
    const action = { kind: "exec", argv, env: { GIT_TERMINAL_PROMPT: "0" }, timeout: 1800, merge_output: true };
    const ended = await post(`runtimes/${runtime}/actions`, action, { headers: { "idempotency-key": freshKey() } });
    if (ended.exit_code !== 0) throw new ApiError({ detail: ended.error?.message ?? ended.stdout });
  }

  return {
    nodes: h(".field", h(".beside", field(t("project.repository"), repository), button("folder", t("project.folder"), () => picker.click()), picker), picked),
    isChosen: () => Boolean(files || given(repository)),
    async bringInto(runtime) {
      if (given(repository)) return run(runtime, ["git", "clone", "--quiet", "--", given(repository), "."]);
      await upload(`runtimes/${runtime}/archive`, { path: "." }, await tar(await files));
      await run(runtime, ["sh", "-c", COMMIT_AS_IT_CAME]);
    },
  };
}
