// How each kind of entry looks. A drawing is `{node, update, look}`: `update` brings in the live news, at every frame,
// and `look` what is fetched only for an entry in sight.

import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dateAndTime, timeOfDay } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { conversationLink } from "../lib/routes.js";
import { clock } from "../parts/clock.js";
import { badge, button, disclosure } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problem, problemSlot } from "../parts/problem.js";
import { causeOf, losses } from "../parts/recovery.js";
import { drawAction } from "./action.js";
import { json, picture, prose } from "./blocks.js";
import { drawCall, drawConfirmation } from "./call.js";
import { drawRewind, historyControls } from "./rewind.js";

const MILESTONES = { finished: ["check", "good"], stuck: ["alert", "bad"], paused: ["pause"], interrupted: ["stop"], resumed: ["play"], allowed: ["check"] };

const attempts = ({ attempt, max_attempts: max }) => attempt > 0 && t("timeline.attempt", { attempt, max });
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const note = (iconName, body, tone) => ({ iconName, tone, body: h(".note", body) });

/** Each gives `{iconName, tone, body, update, look}`. */
const KINDS = {
  action: drawAction,
  call: drawCall,
  confirmation: drawConfirmation,
  rewind: drawRewind,

  message: ({ event }) => ({
    iconName: "person",
    tone: "busy",
    body: h(".message", h(".speaker", event.sender ?? t("timeline.user")), event.content.map((part) => ("text" in part ? prose(part.text) : picture(part.image)))),
  }),

  reply: ({ event: { message } }) => ({
    iconName: "agent",
    body: h(".reply", message.reasoning && disclosure(t("timeline.reasoning"), () => prose(message.reasoning)), message.text && prose(message.text)),
  }),

  thinking(_, { log }) {
    const body = h(".reply");
    let shown = null;
    function update() {
      if (shown !== log.draft) fill(body, log.draft ? prose(log.draft) : h(".note.pulse", t("timeline.thinking")));
      shown = log.draft;
    }
    return { iconName: "agent", body, update };
  },

  recovery: ({ event, notice }) => ({
    iconName: "buoy",
    tone: "rescue",
    body: h(
      ".callout",
      h(".callout-head", h("strong", causeOf(event)), h("span.muted", dotted(term("method", event.method), attempts(event))), notice && badge("good", t("recovery.done"))),
      notice && h("p", losses(notice)),
    ),
  }),

  wait({ event, over }, { steer }) {
    const countdown = !over && h("span.countdown", t("wait.retry_in"), " ", clock("until", event.retry_at));
    const now = !over && !event.shell && button("retry", t("steer.retry"), () => steer("run"), { class: "small" });
    const head = h(".callout-head", h("strong", term("class", event.class)), h("span.muted", dotted(attempts(event), event.shell)), countdown, now);
    return { iconName: "clock", tone: "warn", body: h(".callout", head, h("p", event.reason)) };
  },

  error({ event }, { changeModel }) {
    const mend = event.class && button("edit", t("model.change"), changeModel, { class: "small mend" });
    return { iconName: "alert", tone: "bad", body: [problem(event), mend] };
  },
  egress_denied({ event }, { snapshot }) {
    const [failure, runtime] = [problemSlot(), `runtimes/${snapshot().info.runtime_id}`];
    async function allow() {
      const { network } = await get(runtime);
      await request("PUT", `${runtime}/network`, { body: { ...network, allow: [...new Set([...network.allow, event.entry])] } });
      control.replaceWith(badge("good", t("egress.allowed")));
    }
    const control = event.entry && button("check", t("egress.allow", { entry: event.entry }), () => failure.attempt(allow), { class: "small" });
    const head = h(".callout-head", h("strong", t("egress.denied", { host: `${event.host}:${event.port}` })), control);
    return { iconName: "globe", tone: "warn", body: h(".callout", head, h("p", event.reason), failure.node) };
  },

  runtime_recovery_injected: ({ event }) => note("retry", dotted(t("wait.retried"), attempts(event))),
  runtime_recovery_exhausted: ({ event }) => note("clock", dotted(t("wait.exhausted"), event.reason), "bad"),
  checkpoint: ({ event }) => note("flag", dotted(t("timeline.checkpoint"), event.checkpoint_id)),
  milestone: ({ name }) => note(MILESTONES[name][0], term("milestone", name), MILESTONES[name][1]),
  system_prompt: ({ event }) => note("info", disclosure(t("timeline.system_prompt"), () => prose(event.text))),
  left_out: ({ event }) => ({
    iconName: "alert",
    tone: "warn",
    body: h(".callout", h(".callout-head", h("strong", t("timeline.left_out"))), event.left_out.map((part) => h("p", part))),
  }),
  hook({ event }) {
    const blanks = { point: event.point };
    const [words, tone] = event.blocks ? [t("timeline.hook_refused", blanks), "warn"] : event.error ? [t("timeline.hook_failed", blanks), "warn"] : [t("timeline.hook", blanks)];
    return note("flag", dotted(words, event.error ?? event.reason), tone);
  },
  sub_agent({ event }) {
    const link = h("a", { href: conversationLink(event.conversation_id) }, dotted(event.title, event.title !== event.name && event.name));
    return note("agent", [event.held ? t("timeline.sub_agent_asks") : t("timeline.sub_agent"), " · ", link], event.held ? "warn" : "busy");
  },
  condensation: ({ event }) => note("info", disclosure(t("timeline.condensed"), () => prose(event.summary))),
  setting: ({ event }) => note("info", disclosure(t("timeline.setting", { name: event.name }), () => json(event.value))),
};

const unknown = ({ event }) => note("dot", disclosure(event.kind, () => json(event)));

/** One event in a shape that is not expected must not stop the whole timeline. */
function drawing(entry, context) {
  try {
    return (Object.hasOwn(KINDS, entry.kind) ? KINDS[entry.kind] : unknown)(entry, context);
  } catch (error) {
    console.error(error);
    return unknown({ event: entry.event ?? entry });
  }
}

export function drawEntry(entry, context) {
  const { iconName, tone = "plain", body, update, look } = drawing(entry, context);
  const at = entry.event?.timestamp;
  const stamp = at && h("time.stamp", { datetime: at, title: `${dateAndTime(at)} · #${entry.event.seq}` }, timeOfDay(at));
  const node = h("li.entry", { "data-kind": entry.kind, "data-tone": tone }, h(".marker", icon(iconName)), h(".entry-body", body, historyControls(entry, context)), stamp);
  return { node, update, look };
}
