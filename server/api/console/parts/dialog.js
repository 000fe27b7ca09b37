// A modal form. The browser keeps the focus inside it, and closes it on Escape.

import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { button } from "./controls.js";
import { problemSlot } from "./problem.js";

/** Stays open, with the error, if `submit` fails. Resolves to whether it succeeded. */
export function dialog({ title, contents, verb, dangerous = false, wide = false, submit = () => {} }) {
  const [failure, confirm] = [problemSlot(), h("button.button", { class: dangerous ? "danger" : "primary" }, verb)];
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    if (await failure.attempt(submit)) node.close("done");
    confirm.ariaBusy = null;
  }
  const buttons = h(".dialog-buttons", button(null, t("dialog.cancel"), () => node.close()), confirm);
  const form = h("form", { onsubmit }, h("h2", { id: "dialog-title" }, title), contents, failure.node, buttons);
  const node = h("dialog", { "aria-labelledby": "dialog-title", class: wide && "wide" }, form);
  document.querySelector("main").append(node);
  node.showModal();
  return new Promise((resolve) => {
    node.onclose = () => {
      node.remove();
      resolve(node.returnValue === "done");
    };
  });
}
