// Conversations, the most pressing first, each with a line on what it is doing.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, dollars, shortId } from "../lib/format.js";
import { meaningOf, t, term } from "../lib/i18n.js";
import { conversationLink } from "../lib/routes.js";
import { clock } from "../parts/clock.js";
import { badge, button, conversationBadge, emptyState, labelChips, withCode } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { causeOf } from "../parts/recovery.js";
import { describeAction, describeCall } from "../timeline/describe.js";

const AT_A_TIME = 20;
const MOST = 1000;
// A reply is followed by its cost and a change of status, so this many reach back to it.
const LATEST_EVENTS = 3;
const LINE_CHARACTERS = 200;

export const titleOf = (conversation) => conversation.title ?? t("conversation.untitled", { id: shortId(conversation.id) });

/** What one event says of the work, as `{iconName, text, code}`. */
function gist(event) {
  const ofAction = ({ iconName, subject, verb }) => ({ iconName, text: subject || verb, code: Boolean(subject) });
  switch (event.kind) {
    case "action":
      return ofAction(describeAction(event.action));
    case "recovery":
      return { iconName: "buoy", text: causeOf(event) };
    case "rewind":
      return { iconName: "rewind", text: t("rewind.done") };
    case "error":
      return { iconName: "alert", text: meaningOf(event.code)?.title ?? event.detail };
    case "message":
      return { iconName: "person", text: event.content.find((part) => part.text)?.text ?? "" };
    case "model_reply": {
      const [call] = event.message.tool_calls ?? [];
      const described = call && describeCall(call, event.tools[0]);
      return call && !described.words ? ofAction(described) : { iconName: "agent", text: described?.words ?? event.message.text };
    }
    case "tool_result":
      return event.outcome.tool === "finish" && { iconName: "check", text: event.outcome.answer.content?.[0]?.text ?? "" };
  }
}

function activity({ provider_wait: wait }, latest) {
  if (wait) return [icon("clock"), h("span.clip", term("class", wait.class), " · ", t("wait.retry_in"), " ", clock("until", wait.retry_at))];
  return latest && [icon(latest.iconName), latest.code ? h("span.clip.mono", latest.text) : h("span.clip", withCode(latest.text))];
}

function row(conversation, runtime, latest) {
  const { id, model, cost, updated_at: updatedAt } = conversation;
  const recoveries = runtime?.recoveries > 0 && h("span.rescues", { title: t("overview.recoveries") }, icon("buoy"), count(runtime.recoveries));
  return h(
    "li.conversation-row",
    { "data-key": id },
    h(".row-status", conversationBadge(conversation)),
    h(".row-main", h("a.cover.clip", { href: conversationLink(id) }, titleOf(conversation)), h("p.activity", activity(conversation, latest))),
    h(".row-labels", conversation.parent_id && badge("plain", t("conversation.sub_agent")), recoveries, labelChips(runtime?.labels)),
    h(".row-facts.muted", h("span.clip", model ?? t("conversation.no_agent")), h("span", cost > 0 && `${dollars(cost)} · `, clock("ago", updatedAt))),
  );
}

/** `load` fetches, and `draw` shows what it gave. `refresh` must call both. */
export function conversationList(signal, refresh) {
  const node = h("section");
  let [limit, gists] = [AT_A_TIME, new Map()];

  async function latestOf({ id, last_seq: seq }) {
    const known = gists.get(id);
    if (!seq || known?.seq === seq) return [id, known];
    const query = { after: Math.max(0, seq - LATEST_EVENTS), limit: LATEST_EVENTS };
    // It may have been deleted since it was listed.
    const page = await get(`conversations/${id}/log`, query, signal).catch(() => null);
    const found = page?.items.map(gist).findLast(Boolean);
    const latest = found ? { ...found, text: found.text.slice(0, LINE_CHARACTERS) } : known?.latest;
    return [id, page ? { seq, latest } : known];
  }

  function more() {
    limit = Math.min(limit + AT_A_TIME, MOST);
    refresh();
  }

  return {
    node,
    async load(filter) {
      const overview = await get("overview", { ...filter, limit }, signal);
      gists = new Map(await Promise.all(overview.items.map(latestOf)));
      return overview;
    },
    draw({ items, total }, runtimes, label) {
      const byId = new Map(runtimes.map((runtime) => [runtime.id, runtime]));
      const rows = items.map((item) => row(item, byId.get(item.runtime_id), gists.get(item.id)?.latest));
      const hint = label ? t("overview.no_match", { label }) : t("overview.no_conversations_hint");
      patch(
        node,
        h("h2.section-title", t("overview.conversations"), h("span.muted", count(total))),
        rows.length ? h("ul.card.rows", rows) : h(".card", emptyState("chat", t("overview.no_conversations"), h("p", hint))),
        total > items.length && limit < MOST && button(null, t("overview.more"), more, { class: "more" }),
      );
    },
  };
}
