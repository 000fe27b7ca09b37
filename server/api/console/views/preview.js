// Opens a port of the sandbox in a tab of its own.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { button, emptyState, iconButton } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problemSlot } from "../parts/problem.js";

export function previewPanel(signal, runtime) {
  const typed = h("input", { type: "number", min: 1, max: 65535, value: 3000, required: true });
  const [failure, opened, listening] = [problemSlot(), h("p", { role: "status" }), h(".ports")];

  const open = (port) =>
    failure.attempt(async () => {
      const { url } = await post("tickets", { scope: "preview", runtime_id: runtime.id, port }, { signal });
      // A tab with an opener would start with a copy of this one's sessionStorage.
      const link = h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, t("preview.again", { port }));
      fill(opened, link);
      link.click();
    });

  const look = () =>
    failure.attempt(async () => {
      const { ports } = await get(`runtimes/${runtime.id}/ports`, {}, signal);
      const words = h("span", ports.length ? t("preview.listening") : t("preview.none"));
      fill(listening, words, ports.map((port) => button("link", port, () => open(port))), iconButton("retry", t("files.refresh"), look));
    });

  function onsubmit(event) {
    event.preventDefault();
    open(typed.valueAsNumber);
  }
  const form = h("form.preview-form", { onsubmit }, h("label", t("preview.port"), typed), h("button.button.primary", icon("link"), t("preview.open")));
  return { node: h(".panel.padded", failure.node, emptyState("globe", t("preview.title"), h("p", t("preview.hint")), listening, form, opened)), show: look };
}
