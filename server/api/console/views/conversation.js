// A conversation's page: its timeline, and the controls that steer its agent.

import { ApiError, get, post, request, save } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, dollars, shortId } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { conversationLink } from "../lib/routes.js";
import { clock } from "../parts/clock.js";
import { button, conversationBadge, iconButton } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";
import { modelFields } from "../parts/model-fields.js";
import { composer } from "../timeline/composer.js";
import { timeline } from "../timeline/timeline.js";
import { changesPanel } from "./changes.js";
import { titleOf } from "./conversation-list.js";
import { deleteButton, facts, runtimeFacts, workspace } from "./workspace.js";

/** After these the snapshot is fetched at once, and not at the next poll. */
const NEWSWORTHY = /^(status|error|setting|recovery|rewind|runtime_recovery_)/;

const linkTo = (id) => h("", h("a.mono", { href: conversationLink(id) }, shortId(id)));

function conversationFacts(info) {
  const spending = Object.values(info.stats?.usage_to_metrics ?? {});
  const sum = (read) => spending.reduce((total, metrics) => total + (read(metrics) ?? 0), 0);
  const cost = sum((metrics) => metrics.accumulated_cost);
  const tokens = sum(({ accumulated_token_usage: used }) => used && used.prompt_tokens + used.completion_tokens);
  const tags = Object.entries(info.tags).map(([name, value]) => h("", h("span.muted", name, "="), typeof value === "string" ? value : JSON.stringify(value)));
  return h(
    "section",
    h(".card-head", h("h2", t("conversation.heading"))),
    facts([
      [t("facts.model"), info.agent?.llm?.model ?? t("conversation.no_agent")],
      [t("facts.parent"), info.parent_conversation_id && linkTo(info.parent_conversation_id)],
      [t("facts.sub_agents"), info.sub_conversation_ids?.length && info.sub_conversation_ids.map(linkTo)],
      [t("facts.tokens"), tokens && count(tokens)],
      [t("facts.cost"), cost && dollars(cost)],
      [t("facts.events"), count(info.last_seq)],
      [t("facts.tags"), tags.length && tags],
      [t("facts.created"), clock("ago", info.created_at)],
    ]),
  );
}

function agentControls({ execution_status: status, last_user_message_id: asked }, steer) {
  // One key for both, so that the focus stays on the button as it changes.
  const toggle = (iconName, words, route) => button(iconName, words, () => steer(route), { "data-key": "toggle" });
  if (status === "running") return [toggle("pause", t("steer.pause"), "pause"), button("stop", t("steer.interrupt"), () => steer("interrupt"))];
  return asked && ["idle", "paused", "error", "stuck"].includes(status) && toggle("play", t("steer.resume"), "run");
}

/** A run that has failed goes on with the new one. */
function askForModel(path, { agent }) {
  const fields = modelFields({ current: agent.llm });
  async function submit() {
    const { status } = await (await request("PATCH", `${path}/agent/model`, { body: fields.change() })).json();
    if (status === "error") await post(`${path}/agent/resume`);
  }
  return dialog({ title: t("model.title"), verb: t("model.submit"), contents: fields.nodes, submit });
}

export function conversationView(signal, id) {
  const path = `conversations/${id}`;
  const steer = (route, body) => page.refusal.attempt(() => post(`${path}/${route}`, body)).then(() => refresh());
  let latest = null;
  const changeModel = () => askForModel(path, latest).then(() => refresh());
  const exportLog = () => page.refusal.attempt(() => save(`file/download-trajectory/${id}`, `lifeboat-${shortId(id)}.zip`, signal));
  const log = timeline(signal, id, { steer, changeModel, onEvent: (event) => NEWSWORTHY.test(event.kind) && refresh() });
  const box = composer(path, log.follow);
  const page = workspace(signal, conversationLink(id), { name: "timeline", node: h(".panel.talk", log.node, box.node) }, { changes: () => changesPanel(signal, id) });

  const refresh = poll(signal, page.failure, async () => {
    // The batch route leaves out the list of model calls, and is not taken for a client that awaits the run's end.
    const [info] = await get("conversations", { ids: id }, signal);
    if (!info) {
      box.node.hidden = true;
      throw new ApiError({ code: "not_found", detail: path });
    }
    latest = info;
    const gone = (error) => (error.code === "not_found" ? null : Promise.reject(error));
    const [runtime, usage] = await Promise.all([get(`runtimes/${info.runtime_id}`, {}, signal).catch(gone), get("usage", {}, signal)]);
    const workingDir = runtime && workingDirectory(info, runtime);
    log.update(info, runtime, workingDir);
    box.update(info, runtime);
    page.draw({
      runtime: runtime && { ...runtime, working_dir: workingDir },
      title: titleOf(info),
      badge: conversationBadge(info),
      controls: [
        info.agent && runtime && agentControls(info, steer),
        info.agent && iconButton("agent", t("model.title"), changeModel, { "data-key": "model" }),
        info.agent && iconButton("download", t("conversation.export"), exportLog, { "data-key": "export" }),
        deleteButton(t("conversation.delete"), t("conversation.delete_warning"), path),
      ],
      side: [conversationFacts(info), runtime && runtimeFacts(runtime, usage)],
    });
  });
  return page;
}

function workingDirectory({ workspace: { working_dir: own } }, runtime) {
  return own.startsWith("/") ? own : `${runtime.working_dir}/${own}`;
}
