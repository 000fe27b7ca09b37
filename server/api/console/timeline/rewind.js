// "Rewind to here" and "Fork from here". Both keep the entry that they are on, and nothing after it.

import { freshKey, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { conversationLink } from "../lib/routes.js";
import { button } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";
import { mayHaveChangedFiles } from "./changes.js";

/** After these the conversation can still go back, if the files are left. */
const ONLY_THE_FILES_FAILED = ["no_such_step", "unsupported", "history_unavailable", "history_damaged"];

/** Says whether an event is out of effect. `rewinds` maps each one's own number to the one that it went back to. */
export function takenBack(rewinds) {
  const gaps = [];
  let through = Infinity;
  for (const [seq, toSeq] of [...rewinds].sort(([one], [other]) => other - one)) {
    if (seq > through) continue;
    gaps.push([toSeq, seq]);
    through = toSeq;
  }
  return (seq) => gaps.some(([after, before]) => after < seq && seq < before);
}

/** As OpenHands' routes know an event: its time in microseconds and its number, written as a UUID. */
function eventId({ seq, timestamp }) {
  const [, whole, fraction = ""] = timestamp.match(/^([^.Z]+)(?:\.(\d+))?Z$/);
  const microseconds = BigInt(Date.parse(`${whole}Z`)) * 1000n + BigInt(fraction.padEnd(6, "0").slice(0, 6));
  const digits = ((microseconds << 64n) | (BigInt(seq) << 16n)).toString(16).padStart(32, "0");
  return digits.replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

async function askToRewind(seq, { id, snapshot, onRewound }, { title, lead }) {
  const { info } = snapshot();
  const choice = (value, words) => h("label", h("input", { type: "radio", name: "files", value, required: true }), words);
  const why = h("legend");
  const question = h("fieldset.choices", { disabled: true }, why, choice("back", t("rewind.files_back")), choice("stay", t("rewind.files_stay")));
  const effect = h("p", t("rewind.files"));
  const key = freshKey();

  function ask(words) {
    [why.textContent, question.disabled, effect.hidden] = [words, false, true];
  }

  async function submit() {
    const chosen = question.querySelector(":checked");
    const files = chosen ? chosen.value === "back" : undefined;
    try {
      await post(`conversations/${id}/rewind`, { seq, files }, { headers: { "idempotency-key": key } });
    } catch (error) {
      if (!chosen && ONLY_THE_FILES_FAILED.includes(error.code) && info.agent) ask(t("rewind.files_failed"));
      if (chosen || error.code !== "invalid_request") throw error;
      // Only the server knows of those who use the runtime with no conversation. That is a question, and no failure.
      ask(t("rewind.shared"));
      throw new DOMException(error.message, "AbortError");
    }
  }

  const contents = [h("p", lead), effect, question, h("p.muted", t("rewind.kept"))];
  const done = dialog({ title, contents, verb: t("rewind.submit"), submit });
  // If this fails, the server's refusal brings the question up.
  get("overview", { runtime_id: info.runtime_id, limit: 1 }).then(({ total }) => total > 1 && ask(t("rewind.shared")), console.warn);
  if (await done) onRewound();
}

/** The model's context is copied only up to an event that the model knows of. After any other, only the files are. */
function askToFork({ event, last }, { id, snapshot }) {
  const { info, runtime } = snapshot();
  const withAgent = last.kind !== "observation";
  const key = freshKey();

  function create() {
    if (withAgent) return post(`conversations/${id}/fork`, { from_event_id: eventId(last), files: true });
    const from = { runtime_id: info.runtime_id, action_id: event.action_id };
    const workspace = info.workspace.working_dir === runtime.working_dir ? undefined : info.workspace;
    return post("conversations", { runtime: { from }, workspace }, { headers: { "idempotency-key": key } });
  }

  const submit = async () => (location.hash = conversationLink((await create()).id));
  const contents = [h("p", withAgent ? t("fork.with_agent") : t("fork.files_only")), !withAgent && info.agent && h("p", t("fork.no_agent")), h("p.muted", t("fork.untouched"))];
  dialog({ title: t("fork.title"), contents, verb: t("fork.submit"), submit });
}

/** For an entry that has a `last` event. They have no icons, as a page holds hundreds of them. */
export function historyControls(entry, context) {
  const { info, runtime } = context.snapshot();
  if (!entry.last || !runtime) return null;
  const control = (words, onclick) => h("button", { type: "button", onclick }, words);
  const rewind = () => askToRewind(entry.last.seq, context, { title: t("rewind.title"), lead: info.agent ? t("rewind.forgets") : t("rewind.dims") });
  const canFork = entry.last.kind === "observation" ? mayHaveChangedFiles(entry) : info.agent;
  return h(".history-controls", control(t("rewind.here"), rewind), canFork && control(t("fork.here"), () => askToFork(entry, context)));
}

export function drawRewind({ event }, context) {
  const undo = () => askToRewind(event.seq - 1, context, { title: t("rewind.undo_title"), lead: t("rewind.undo_lead") });
  const canUndo = context.snapshot().runtime && event.to_seq < event.seq - 1;
  const what = h("span.muted", event.files ? t("rewind.with_files") : t("rewind.without_files"));
  const head = h(".callout-head", h("strong", t("rewind.done")), what, canUndo && button(null, t("rewind.undo"), undo, { class: "small" }));
  return { iconName: "rewind", tone: "busy", body: h(".callout", head) };
}
