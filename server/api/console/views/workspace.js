// The frame of a conversation's or a runtime's page: a heading, tabs, and facts at the side.

import { request } from "../lib/api.js";
import { h, patch, visible } from "../lib/dom.js";
import { bytes, shortId } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { overviewLink, runtimeLink } from "../lib/routes.js";
import { clock } from "../parts/clock.js";
import { iconButton, labelChips, statusBadge } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { problemSlot } from "../parts/problem.js";
import { recoverySummary } from "../parts/recovery.js";
import { usagePlots } from "../parts/usage.js";
import { filesPanel } from "./files.js";
import { previewPanel } from "./preview.js";
import { terminalPanel } from "./terminal.js";

const ICONS = { timeline: "chat", changes: "edit", conversations: "chat", files: "folder", terminal: "terminal", preview: "globe", details: "info" };
/** Docker itself shows twelve digits. */
const DOCKER_ID = /^([0-9a-f]{12})[0-9a-f]{52}$/;
const TOOLS = { files: filesPanel, terminal: terminalPanel, preview: previewPanel };

/** Pairs of a name and a value; one with no value is left out. */
export function facts(pairs) {
  return h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => h("", h("dt", name), h("dd", value))));
}

export function runtimeFacts(runtime, usage) {
  return h(
    "section",
    h(".card-head", h("h2", t("runtime.heading")), statusBadge(runtime.status)),
    usagePlots(runtime, usage),
    recoverySummary(runtime),
    facts([
      [t("facts.id"), h("a.mono", { href: runtimeLink(runtime.id) }, shortId(runtime.id))],
      [t("facts.image"), runtime.image],
      [t("facts.container"), h("span.mono.clip", { title: runtime.container_id }, runtime.container_id?.replace(DOCKER_ID, "$1"))],
      [t("facts.network"), runtime.network.allow && (runtime.network.allow.length ? runtime.network.allow.map((entry) => h(".mono", entry)) : t("egress.nothing"))],
      [t("facts.starts"), runtime.generation],
      [t("facts.kept"), runtime.kept_paths.map((path) => h(".mono", path))],
      [t("facts.history"), runtime.history_bytes && bytes(runtime.history_bytes)],
      [t("facts.created"), clock("ago", runtime.created_at)],
    ]),
    labelChips(runtime.labels),
  );
}

function unsavedWarning(reason) {
  const words = h(".problem-words", h("strong", t("unsaved.title")), h("p", t("unsaved.effect")), h("p.mono", reason));
  return h(".problem", { "data-tone": "warn" }, icon("alert"), words);
}

export function deleteButton(title, warning, path) {
  async function submit() {
    await request("DELETE", path);
    location.hash = overviewLink();
  }
  const ask = () => dialog({ title, contents: h("p", warning), verb: t("dialog.delete"), dangerous: true, submit });
  return iconButton("trash", title, ask, { "data-key": "delete" });
}

/** `home` is the first tab: `{name, node}`. The others, with those of `more`, need the runtime, and are made when first shown. */
export function workspace(signal, link, home, more = {}) {
  const tools = { ...more, ...TOOLS };
  const [heading, status, controls] = [h("h1.clip"), h("span", { role: "status" }), h(".controls")];
  const [tabs, side] = [h("nav.tabs", { "aria-label": t("workspace.tabs") }), h("aside.side", { "aria-label": term("tab", "details"), tabindex: 0 })];
  const [failure, refusal] = [problemSlot(), problemSlot()];
  const unsaved = h(".unsaved", { role: "status" });
  const back = h("a.back.muted", { href: overviewLink() }, h("span", t("overview.title")), icon("chevron"));
  const stage = h(".stage", home.node);
  const node = h(".workspace", h(".workspace-head", back, heading, status, controls), tabs, h(".workspace-problems", failure.node, refusal.node, unsaved), stage, side);
  const panels = new Map([[home.name, home]]);
  let [route, runtime, showing] = [null, undefined, null];

  function drawTabs() {
    const names = [home.name, ...(runtime ? Object.keys(tools) : []), "details"];
    const current = names.includes(route.tab) ? route.tab : home.name;
    const tab = (name) =>
      h("a", { "data-key": name, href: name === home.name ? link : `${link}/${name}`, "aria-current": name === current && "page" }, icon(ICONS[name]), term("tab", name));
    patch(tabs, names.map(tab));
    node.dataset.tab = current;
    if (current in tools && !panels.has(current)) {
      panels.set(current, tools[current](signal, runtime, `${link}/${current}`));
      stage.append(panels.get(current).node);
    }
    const staged = panels.get(current) ?? home;
    for (const panel of panels.values()) panel.node.hidden = panel !== staged;
    if (showing?.route !== route || showing.staged !== staged) staged.show?.(route.query);
    showing = { route, staged };
  }

  return {
    node,
    /** Where the page's poll fails, and where its controls do. */
    failure,
    refusal,
    show(next) {
      route = next;
      drawTabs();
    },
    draw(page) {
      document.title = `${visible(page.title)} · Lifeboat`;
      patch(heading, page.title);
      patch(status, page.badge);
      patch(controls, page.controls);
      patch(side, page.side);
      runtime = page.runtime;
      patch(unsaved, runtime?.unsaved_reason && unsavedWarning(runtime.unsaved_reason));
      drawTabs();
    },
  };
}
