// A model's calls that no action speaks for: its last words, its plan, and calls that wait, failed or were refused.

import { h } from "../lib/dom.js";
import { t, term } from "../lib/i18n.js";
import { badge, button, disclosure } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problem } from "../parts/problem.js";
import { cardHead } from "./action.js";
import { json, output, picture, prose } from "./blocks.js";
import { argumentsOf, describeCall } from "./describe.js";

const TASK_ICONS = { done: "check", in_progress: "play", todo: "dot" };

const task = ({ title, status }) => h("li", { "data-status": status }, h("span", { role: "img", "aria-label": term("task", status) }, icon(TASK_ICONS[status] ?? "dot")), title);

function results({ status, answer, error, reason }) {
  if (status === "failed") return problem({ detail: error }, "warn");
  if (status === "rejected") return h("p.remark", reason);
  return (answer.content ?? []).map((part) => {
    if ("image" in part) return picture(part.image);
    return answer.is_error ? problem({ detail: part.text }, "warn") : output(part.text, "start");
  });
}

function state(outcome) {
  if (!outcome) return badge("plain", t("call.queued"));
  if (outcome.status === "rejected") return badge("warn", t("call.rejected"));
  return (outcome.status === "failed" || outcome.answer.is_error) && badge("warn", term("outcome", "failed"));
}

export function drawCall({ call, tool, outcome }) {
  const [described, answer] = [describeCall(call, tool), outcome?.answer];
  if (answer && tool === "finish") return { iconName: "agent", body: h(".reply", prose(answer.content?.[0]?.text ?? "")) };
  if (answer && described.words) return { iconName: "agent", body: h(".note", disclosure(t("timeline.reasoning"), () => prose(described.words))) };
  if (answer?.details.task_list?.length) return { iconName: "flag", body: h("ul.card.tasks", answer.details.task_list.map(task)) };
  const given = described.iconName === "tool" && call.arguments && disclosure(t("action.arguments"), () => json(argumentsOf(call) ?? call.arguments));
  return { iconName: described.iconName, body: h(".card.action", cardHead(described, state(outcome)), given, outcome && results(outcome)) };
}

/** Whoever allows a call must see all of it, so nothing here is folded or cut. */
function inFull({ call }) {
  const argument = ([name, value]) => h("", h("dt", name), h("dd", h("pre", typeof value === "string" ? value : JSON.stringify(value))));
  return h(".card.action", h(".action-head", h("code.subject", call.name)), h("dl.arguments", Object.entries(argumentsOf(call) ?? { "": call.arguments }).map(argument)));
}

export function drawConfirmation({ calls }, { steer }) {
  const reason = h("input", { "aria-label": t("steer.reason"), placeholder: t("steer.reason") });
  const respond = (accept) => steer("events/respond_to_confirmation", { accept, reason: reason.value.trim() || undefined });
  const answers = h(".answers", button("check", t("steer.allow"), () => respond(true), { class: "primary" }), button("close", t("steer.reject"), () => respond(false)), reason);
  return { iconName: "pause", tone: "warn", body: h(".callout", h(".callout-head", h("strong", t("steer.question"))), calls.map(inFull), answers) };
}
