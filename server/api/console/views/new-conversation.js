// The form that starts a conversation, with or without an agent.

import { freshKey, post, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t, term } from "../lib/i18n.js";
import { conversationLink } from "../lib/routes.js";
import { field, given, textInput } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";
import { modelFields } from "../parts/model-fields.js";
import { projectFields } from "../parts/project-fields.js";

const TOOLS = ["terminal", "file_editor", "task_tracker", "glob", "grep"].map((name) => ({ name }));
/** An image's own working directory may hold files, which would pass for the project's. */
const PROJECT_DIR = "/workspace/project";

/** It joins the runtime `runtimeId`, or else gets one of its own. */
export function newConversation(runtimeId) {
  const task = h("textarea", { rows: 3, placeholder: t("new.task_hint") });
  const image = textInput({ placeholder: t("new.default_image") });
  const budget = textInput({ type: "number", min: 0.01, step: "any", placeholder: t("new.no_budget") });
  const approval = h("select", ["never", "risky", "always"].map((value) => h("option", { value }, term("approval", value))));
  const ofAgent = h("fieldset.pair", { disabled: true }, field(t("new.budget"), budget), field(t("new.approval"), approval));
  const model = modelFields({ hint: t("new.model_hint"), onchange: (isChosen) => (ofAgent.disabled = !isChosen) });
  const project = projectFields();
  let attempt = freshKey();
  const keyed = () => ({ headers: { "idempotency-key": attempt } });

  async function create() {
    const runtime = { image: given(image), working_dir: project.isChosen() ? PROJECT_DIR : undefined };
    const agent = model.isChosen() && { agent: { llm: await model.llm(), tools: TOOLS }, max_budget_per_task: budget.valueAsNumber || undefined };
    return post("conversations", { ...(runtimeId ? { runtime_id: runtimeId } : { runtime }), ...agent }, keyed());
  }

  async function submit() {
    if (given(task) && !model.isChosen()) throw new Error(t("new.needs_model"));
    const { id, runtime_id: runtime } = await create();
    const path = `conversations/${id}`;
    try {
      if (project.isChosen()) await project.bringInto(runtime);
      if (model.isChosen() && approval.value !== "never") await request("PUT", `${path}/agent/approval`, { body: { ask: approval.value } });
    } catch (error) {
      // Nothing has been done in it, and the next try starts afresh.
      attempt = freshKey();
      await request("DELETE", path).catch(console.error);
      throw error;
    }
    if (given(task)) await post(`${path}/agent/messages`, { text: given(task) }, keyed());
    location.hash = conversationLink(id);
  }

  const contents = [field(t("new.task"), task), !runtimeId && project.nodes, model.nodes, ofAgent, !runtimeId && field(t("new.image"), image)];
  dialog({ title: t("new.title"), verb: t("new.submit"), contents, submit, wide: true });
}
