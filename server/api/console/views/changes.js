// What a conversation has changed in its working directory, file by file, with a patch to take away.

import { get, request, save } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, shortId } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { button, disclosure, emptyState, iconButton, withCode } from "../parts/controls.js";
import { problemSlot } from "../parts/problem.js";
import { drawFilePatch, sectionsByName } from "../timeline/patch.js";

const [SHOWN, OPENED] = [1000, 10];

export function changesPanel(signal, id) {
  const path = `conversations/${id}`;
  const [total, tools, body, failure] = [h("strong"), h(".controls"), h(".work"), problemSlot()];

  function row({ path: name, change }, index, sections) {
    const head = [h("span.change", { "data-change": change }, term("change", change)), h("code", name)];
    const node = disclosure(head, () => h(".patch", drawFilePatch(sections.get(name))));
    node.open = index < OPENED;
    return h("li.card", node);
  }

  async function look() {
    const { items, step, omission } = await get(`${path}/changes`, {}, signal);
    const download = () => failure.attempt(() => save(`${path}/patch`, `lifeboat-${shortId(id)}.patch`, signal));
    fill(total, items.length === 1 ? t("changes.one") : items.length > 0 && t("changes.many", { count: count(items.length) }));
    fill(tools, refresh, items.length > 0 && button("download", t("work.download"), download, { class: "primary" }));
    if (!items.length) return fill(body, emptyState("edit", t("changes.none"), h("p", t("work.hint"))));
    const patch = await (await request("GET", `${path}/patch`, { query: { step, masked: true }, signal })).text();
    const sections = sectionsByName(patch);
    fill(
      body,
      omission && h("p.refusal", omission),
      /^Binary files /m.test(patch) && h("p.refusal", withCode(t("work.too_large"))),
      h("ul", items.slice(0, SHOWN).map((item, index) => row(item, index, sections))),
      items.length > SHOWN && h("p.footnote", t("work.more")),
      h("p.footnote", withCode(t("work.apply", { id: shortId(id) }))),
    );
  }

  const load = () => failure.attempt(look);
  const refresh = iconButton("retry", t("files.refresh"), load);
  fill(tools, refresh);
  return { node: h(".panel.padded", h(".toolbar", total, tools), failure.node, body), show: load };
}
