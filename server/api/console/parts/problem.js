// Errors, shown where they happened. A known code has a plain message, with the details behind a button.

import { fill, h } from "../lib/dom.js";
import { meaningOf, t } from "../lib/i18n.js";
import { withCode } from "./controls.js";
import { icon } from "./icons.js";

/** `tone` is `bad` for an error that stops the work, and `warn` for one that the agent can act on. */
export function problem({ code, detail, message, unreachable }, tone = "bad") {
  const meaning = unreachable ? { title: t("problem.unreachable"), remedy: t("problem.unreachable_remedy") } : meaningOf(code);
  const details = h("pre.problem-details", { hidden: Boolean(meaning) }, code && `${code}: `, detail ?? message);
  const onclick = () => {
    details.hidden = !details.hidden;
    toggle.setAttribute("aria-expanded", !details.hidden);
  };
  const toggle = h("button.button.small", { type: "button", "aria-expanded": "false", onclick }, t("problem.details"));
  const words = meaning && [h("strong", withCode(meaning.title)), h("p", withCode(meaning.remedy))];
  return h(".problem", { "data-tone": tone }, icon("alert"), h(".problem-words", words), meaning && toggle, details);
}

/** A place for the latest failure of one request or control. */
export function problemSlot() {
  const node = h(".problem-slot", { role: "alert" });
  let shown = null;
  const slot = {
    node,
    show(error) {
      // A poll that fails again must not close the details.
      if (shown !== error.message) fill(node, problem(error));
      shown = error.message;
    },
    clear() {
      shown = null;
      fill(node);
    },
    /** Resolves to whether `work` succeeded. */
    async attempt(work) {
      slot.clear();
      try {
        await work();
        return true;
      } catch (error) {
        if (error.name !== "AbortError") slot.show(error);
        return false;
      }
    },
  };
  return slot;
}
