// An action's card: what was asked, its output as it comes, and how it ended.

import { freshKey, post, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { clock } from "../parts/clock.js";
import { badge, button, disclosure } from "../parts/controls.js";
import { problem, problemSlot } from "../parts/problem.js";
import { causeOf, losses } from "../parts/recovery.js";
import { diff, json, lastLines, output, picture } from "./blocks.js";
import { changedFiles, mayHaveChangedFiles } from "./changes.js";
import { describeAction } from "./describe.js";

const TONES = { failed: "warn", timed_out: "warn", interrupted: "rescue", running: "busy", waiting_for_input: "warn" };
/** Their output is a file's contents or a listing, which would bury the story. */
const FOLDED = ["read", "list", "glob", "grep", "mcp_tools", "browser"];
const SUBJECT_CHARACTERS = 600;

/** Answers as soon as the action is stored: its outcome comes with the log. */
export function startAction(path, action, key = freshKey()) {
  return post(`${path}/actions`, action, { headers: { prefer: "respond-async", "idempotency-key": key } });
}

export function cardHead({ verb, subject }, ...rest) {
  const clipped = subject.length > SUBJECT_CHARACTERS;
  const head = h(".action-head", h("span.verb", verb), h("code.subject", subject.slice(0, SUBJECT_CHARACTERS), clipped && "…"), h(".action-state", rest));
  return [head, clipped && disclosure(t("action.in_full"), () => output(subject, "start"))];
}

function verdict({ status, exit_code: code, oom_killed: oom }) {
  if (status !== "completed") return badge(TONES[status], term("outcome", status));
  return code != null && badge(code ? "bad" : "good", oom ? t("action.oom") : t("action.exit", { code }));
}

function results({ action, observation, notices }) {
  const { stdout, stderr, images = [], notes = [], error, truncated, log_path: logPath, attempts } = observation;
  // A failed action's output repeats its error.
  const text = [observation.output, stdout].find((text) => text && text !== error?.message);
  const remarks = [
    ...notices.map((notice) => `${causeOf(notice)} · ${losses(notice)}`),
    ...notes,
    attempts > 1 && t("action.attempts", { count: attempts }),
    truncated && (logPath ? t("action.truncated_to", { path: logPath }) : t("action.truncated")),
  ];
  const shown = text?.trim() && (FOLDED.includes(action?.kind) ? disclosure(t("action.result"), () => output(text, "start")) : output(text));
  return [
    observation.diff ? diff(observation.diff) : shown,
    stderr?.trim() && h(".stderr", output(stderr)),
    images.map((image) => picture(`data:${image.media_type};base64,${image.data}`)),
    remarks.filter(Boolean).map((remark) => h("p.remark", remark)),
    error && problem(error, "warn"),
  ];
}

/** For a command that was left running: type into it, wait for it, or stop it. */
function shellControls(path, shell, failure) {
  const act = (action) => failure.attempt(() => startAction(path, { ...action, shell }));
  const line = h("input.mono", { "aria-label": t("action.input_label"), placeholder: t("action.input_label"), autocomplete: "off" });
  async function onsubmit(event) {
    event.preventDefault();
    if (await act({ kind: "input", text: `${line.value}\n` })) line.value = "";
  }
  return h(
    "form.shell-controls",
    { onsubmit },
    line,
    h("button.button.small", t("composer.send")),
    button(null, t("action.wait"), () => act({ kind: "poll" }), { class: "small" }),
    button("stop", t("action.stop"), () => act({ kind: "interrupt" }), { class: "small" }),
  );
}

export function drawAction(entry, context) {
  const { id, log, snapshot } = context;
  const { action, observation, event, byAgent } = entry;
  const [path, failure] = [`conversations/${id}`, problemSlot()];
  const described = action ? describeAction(action) : { iconName: "dot", verb: t("action.earlier"), subject: "" };
  const given = action?.arguments && disclosure(t("action.arguments"), () => json(action.arguments));
  if (observation) {
    const took = action && h("span.muted", duration(Date.parse(entry.endedAt) - Date.parse(event.timestamp)));
    const controls = entry.open && !byAgent && [shellControls(path, entry.shell, failure), failure.node];
    const changes = snapshot().runtime && mayHaveChangedFiles(entry) ? changedFiles(entry, context) : {};
    const body = h(".card.action", cardHead(described, took, verdict(observation)), given, results(entry), controls, changes.node);
    return { iconName: described.iconName, body, look: changes.look };
  }
  const cancel = () => failure.attempt(() => request("DELETE", `${path}/actions/${event.action_id}`));
  const state = [h("span.muted", clock("since", event.timestamp)), badge("busy", term("status", "running")), button("stop", t("action.stop"), cancel, { class: "small" })];
  const live = h("pre.output");
  let shown;
  function update() {
    const text = log.output.get(event.action_id);
    if (text !== shown) fill(live, lastLines(text ?? ""));
    shown = text;
  }
  return { iconName: described.iconName, tone: "busy", body: h(".card.action", cardHead(described, state), given, live, failure.node), update };
}
