// Opens a port of the sandbox in a tab of its own.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { emptyState } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problemSlot } from "../parts/problem.js";

export function previewPanel(signal, runtime) {
  const port = h("input", { type: "number", min: 1, max: 65535, value: 3000, required: true });
  const [failure, opened] = [problemSlot(), h("p", { role: "status" })];
  function onsubmit(event) {
    event.preventDefault();
    failure.attempt(async () => {
      const { url } = await post("tickets", { scope: "preview", runtime_id: runtime.id, port: port.valueAsNumber }, { signal });
      // A tab with an opener would start with a copy of this one's sessionStorage.
      const link = h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, t("preview.again", { port: port.value }));
      fill(opened, link);
      link.click();
    });
  }
  const form = h("form.preview-form", { onsubmit }, h("label", t("preview.port"), port), h("button.button.primary", icon("link"), t("preview.open")));
  return { node: h(".panel.padded", failure.node, emptyState("globe", t("preview.title"), h("p", t("preview.hint")), form, opened)) };
}
