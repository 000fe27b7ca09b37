// The form that starts a conversation, with or without an agent.

import { freshKey, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { conversationLink } from "../lib/routes.js";
import { field } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";

const TOOLS = ["terminal", "file_editor", "task_tracker", "glob", "grep"].map((name) => ({ name }));

/** It joins the runtime `runtimeId`, or else gets one of its own. */
export function newConversation(runtimeId) {
  const input = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  const image = input({ placeholder: t("new.default_image") });
  const model = input({ placeholder: "anthropic/claude-sonnet-4-5", oninput: () => (ofAgent.disabled = !given(model)) });
  const [apiKey, baseUrl] = [input({ type: "password", autocomplete: "new-password" }), input({ type: "url" })];
  const ofAgent = h("fieldset", { disabled: true }, field(t("new.api_key"), apiKey), field(t("new.base_url"), baseUrl, t("new.base_url_hint")));
  const given = (control) => control.value.trim() || undefined;
  const attempt = freshKey();

  async function submit() {
    const llm = { model: given(model), api_key: given(apiKey), base_url: given(baseUrl) };
    const place = runtimeId ? { runtime_id: runtimeId } : { runtime: { image: given(image) } };
    const body = { ...place, agent: llm.model && { llm, tools: TOOLS } };
    const { id } = await post("conversations", body, { headers: { "idempotency-key": attempt } });
    location.hash = conversationLink(id);
  }

  const contents = [!runtimeId && field(t("new.image"), image), field(t("new.model"), model, t("new.model_hint")), ofAgent];
  dialog({ title: t("new.title"), verb: t("new.submit"), contents, submit });
}
