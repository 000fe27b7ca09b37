// The words for a runtime's recoveries.

import { h } from "../lib/dom.js";
import { count, list } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { clock } from "./clock.js";
import { icon } from "./icons.js";

export const causeOf = ({ cause, method }) => (method === "rewind" ? t("recovery.rewound") : term("cause", cause));

export function losses({ lost, method }) {
  if (!lost.length) return method === "rewind" ? t("recovery.nothing_ended") : t("recovery.lost_nothing");
  const named = t("recovery.lost", { what: list(lost.map((loss) => term("loss", loss))) });
  return method !== "rewind" && lost.every((loss) => ["processes", "shell_state"].includes(loss)) ? `${named} ${t("recovery.files_kept")}` : named;
}

export function recoverySummary({ recoveries, last_recovery: last }) {
  if (!last) return h("p.recoveries.muted", icon("buoy"), t("recovery.none"));
  const total = recoveries === 1 ? t("recovery.one") : t("recovery.many", { count: count(recoveries) });
  return h("p.recoveries", icon("buoy"), h("span", h("strong", total), " · ", clock("ago", last.at), h("span.cause", causeOf(last))));
}
