// How each kind of entry looks. A drawing is `{node, update}`; `update` brings in the live news, at every frame.

import { fill, h } from "../lib/dom.js";
import { dateAndTime, timeOfDay } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { clock } from "../parts/clock.js";
import { badge, button, disclosure } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problem } from "../parts/problem.js";
import { losses } from "../parts/recovery.js";
import { drawAction } from "./action.js";
import { json, picture, prose } from "./blocks.js";
import { drawCall, drawConfirmation } from "./call.js";

const MILESTONES = { finished: ["check", "good"], stuck: ["alert", "bad"], paused: ["pause"], interrupted: ["stop"], resumed: ["play"], allowed: ["check"] };

const attempts = ({ attempt, max_attempts: max }) => attempt > 0 && t("timeline.attempt", { attempt, max });
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const note = (iconName, body, tone) => ({ iconName, tone, body: h(".note", body) });

/** Each gives `{iconName, tone, body, update}`. */
const KINDS = {
  action: drawAction,
  call: drawCall,
  confirmation: drawConfirmation,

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
      h(".callout-head", h("strong", term("cause", event.cause)), h("span.muted", dotted(term("method", event.method), attempts(event))), notice && badge("good", t("recovery.done"))),
      notice && h("p", losses(notice)),
    ),
  }),

  wait({ event, over }, { steer }) {
    const countdown = !over && h("span.countdown", t("wait.retry_in"), " ", clock("until", event.retry_at));
    const now = !over && !event.shell && button("retry", t("steer.retry"), () => steer("run"), { class: "small" });
    const head = h(".callout-head", h("strong", term("class", event.class)), h("span.muted", dotted(attempts(event), event.shell)), countdown, now);
    return { iconName: "clock", tone: "warn", body: h(".callout", head, h("p", event.reason)) };
  },

  error: ({ event }) => ({ iconName: "alert", tone: "bad", body: problem(event) }),
  runtime_recovery_injected: ({ event }) => note("retry", dotted(t("wait.retried"), attempts(event))),
  runtime_recovery_exhausted: ({ event }) => note("clock", dotted(t("wait.exhausted"), event.reason), "bad"),
  checkpoint: ({ event }) => note("flag", dotted(t("timeline.checkpoint"), event.checkpoint_id)),
  milestone: ({ name }) => note(MILESTONES[name][0], term("milestone", name), MILESTONES[name][1]),
  system_prompt: ({ event }) => note("info", disclosure(t("timeline.system_prompt"), () => prose(event.text))),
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
  const { iconName, tone = "plain", body, update } = drawing(entry, context);
  const at = entry.event?.timestamp;
  const stamp = at && h("time.stamp", { datetime: at, title: `${dateAndTime(at)} · #${entry.event.seq}` }, timeOfDay(at));
  const node = h("li.entry", { "data-kind": entry.kind, "data-tone": tone }, h(".marker", icon(iconName)), h(".entry-body", body), stamp);
  return { node, update };
}
