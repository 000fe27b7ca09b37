// The box under the timeline, for a message to the agent or a command to the sandbox.

import { freshKey, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { icon } from "../parts/icons.js";
import { problemSlot } from "../parts/problem.js";
import { startAction } from "./action.js";

/** A shell of the console's own, so that a look around neither waits for the agent's nor changes its state. */
const SHELL = "console";

export function composer(path, onSent) {
  const failure = problemSlot();
  const choice = (value, words) => h("label", h("input", { type: "radio", name: "mode", value, onchange: drawMode }), h("span", words));
  const modes = h(".modes", { role: "radiogroup", "aria-label": t("composer.mode") }, choice("message", t("composer.message")), choice("command", t("composer.command")));
  // The same text sent again after a failure keeps its key, so that it cannot run twice.
  let [key, sending] = [freshKey(), false];
  const text = h("textarea", { rows: 1, onkeydown, oninput: () => (key = freshKey()) });
  const send = h("button.button.primary.small", icon("send"), t("composer.send"));
  const form = h("form.card.composer", { onsubmit }, text, h(".composer-foot", modes, h("span.muted.hint", t("composer.keys")), send));
  const gone = h("p.footnote", { hidden: true }, t("composer.no_runtime"));
  const node = h(".dock", { hidden: true }, failure.node, form, gone);
  const isCommand = () => form.elements.mode.value === "command";

  function drawMode() {
    text.placeholder = text.ariaLabel = isCommand() ? t("composer.command_hint") : t("composer.message_hint");
    text.classList.toggle("mono", isCommand());
    text.spellcheck = !isCommand();
    text.autocapitalize = isCommand() ? "off" : "sentences";
  }

  function onkeydown(event) {
    // With an input method, Enter picks a candidate. Safari says so only by the key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function deliver(words) {
    if (isCommand()) return startAction(path, { kind: "run", command: words, shell: SHELL }, key);
    return post(`${path}/events`, { content: words, run: true }, { headers: { "idempotency-key": key } });
  }

  async function onsubmit(event) {
    event.preventDefault();
    const words = text.value;
    if (sending || !words.trim()) return;
    [sending, send.ariaBusy, text.readOnly] = [true, "true", true];
    const sent = await failure.attempt(() => deliver(words));
    [sending, send.ariaBusy, text.readOnly] = [false, null, false];
    if (!sent) return;
    [text.value, key] = ["", freshKey()];
    onSent();
  }

  return {
    node,
    update(info, runtime) {
      form.elements.mode.value ||= info.agent ? "message" : "command";
      [node.hidden, modes.hidden, form.hidden, gone.hidden] = [false, !info.agent, !runtime, Boolean(runtime)];
      drawMode();
    },
  };
}
