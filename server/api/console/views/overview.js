// Everything at a glance: totals, conversations and runtimes, filtered by a label.

import { get, getAll } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, shortId } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { poll } from "../lib/poll.js";
import { overviewLink, runtimeLink } from "../lib/routes.js";
import { button, emptyState, labelChips, statusBadge } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problemSlot } from "../parts/problem.js";
import { recoverySummary } from "../parts/recovery.js";
import { usagePlots } from "../parts/usage.js";
import { conversationList } from "./conversation-list.js";
import { newConversation } from "./new-conversation.js";

const RUNTIMES_AT_A_TIME = 12;
const LABELS_SUGGESTED = 200;
const TROUBLE_FIRST = ["failed", "recovering", "creating", "ready", "stopped"];

function totals(conversations, runtimes) {
  const tile = (iconName, name, value, tone) =>
    h(".card.tile", { "data-tone": value ? tone : "plain" }, h("dt", icon(iconName), name), h("dd", count(value)));
  return [
    tile("play", t("overview.running"), conversations.running, "busy"),
    tile("alert", t("overview.attention"), conversations.needing_attention, "bad"),
    tile("clock", t("overview.waits"), conversations.provider_waits, "warn"),
    tile("buoy", t("overview.recoveries"), runtimes.reduce((sum, runtime) => sum + runtime.recoveries, 0), "rescue"),
  ];
}

function runtimeCard(runtime, usage) {
  return h(
    "li.card.runtime-card",
    { "data-key": runtime.id },
    h(".card-head", h("a.cover.mono", { href: runtimeLink(runtime.id) }, shortId(runtime.id)), h("span.muted.clip", runtime.image), statusBadge(runtime.status)),
    usagePlots(runtime, usage),
    labelChips(runtime.labels),
    recoverySummary(runtime),
  );
}

export function overviewView(signal) {
  const [tiles, runtimesNode, suggestions] = [h("dl.tiles"), h("section"), h("datalist", { id: "labels" })];
  const failure = problemSlot();
  const conversations = conversationList(signal, () => refresh());
  let [label, shownRuntimes] = [undefined, RUNTIMES_AT_A_TIME];

  function drawRuntimes(runtimes, usage) {
    const rank = (runtime) => TROUBLE_FIRST.indexOf(runtime.status);
    const shown = runtimes.toReversed().sort((a, b) => rank(a) - rank(b)).slice(0, shownRuntimes);
    const more = () => {
      shownRuntimes += RUNTIMES_AT_A_TIME;
      refresh();
    };
    const none = () => emptyState("box", t("overview.no_runtimes"), h("p", label ? t("overview.no_match", { label }) : t("overview.no_runtimes_hint")));
    patch(
      runtimesNode,
      h("h2.section-title", t("overview.runtimes"), h("span.muted", count(runtimes.length))),
      shown.length ? h("ul.runtime-grid", shown.map((runtime) => runtimeCard(runtime, usage))) : h(".card", none()),
      runtimes.length > shown.length && button(null, t("overview.more"), more, { class: "more" }),
    );
  }

  const refresh = poll(signal, failure, async () => {
    const answers = [conversations.load({ label }), getAll("runtimes", { label }, signal), get("usage", {}, signal)];
    const [overview, runtimes, usage] = await Promise.all(answers);
    patch(tiles, totals(overview, runtimes));
    conversations.draw(overview, runtimes, label);
    drawRuntimes(runtimes, usage);
    if (label || document.activeElement === filter) return;
    const labels = new Set(runtimes.flatMap((runtime) => Object.entries(runtime.labels).map((pair) => pair.join("="))));
    patch(suggestions, [...labels].slice(0, LABELS_SUGGESTED).map((value) => h("option", { value })));
  });

  const apply = () => (location.hash = overviewLink(filter.value.trim()));
  const filter = h("input", {
    type: "search",
    list: "labels",
    placeholder: t("overview.filter_example"),
    "aria-label": t("overview.filter"),
    onchange: apply,
    // Emptying the box, or picking a suggestion, needs no Enter.
    oninput: (event) => (!filter.value || [undefined, "insertReplacementText"].includes(event.inputType)) && apply(),
  });
  const head = h(
    ".page-head",
    h("h1", t("overview.title")),
    h(".filter", { role: "search" }, icon("search"), filter, suggestions),
    button("plus", t("new.title"), () => newConversation(), { class: "primary" }),
  );
  document.title = `${t("overview.title")} · Lifeboat`;
  return {
    node: h(".page", head, failure.node, tiles, conversations.node, runtimesNode),
    show({ query }) {
      label = query.get("label") || undefined;
      filter.value = label ?? "";
      refresh();
    },
  };
}
