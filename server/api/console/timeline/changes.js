// The files that an action changed, and the patch of each.
//
// An action is asked about only once its card is in sight. Until the reader opens it the answer takes one line, so its
// arrival moves nothing.

import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t, term } from "../lib/i18n.js";
import { button, disclosure } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { problem, problemSlot } from "../parts/problem.js";
import { drawFilePatch, sectionsByName } from "./patch.js";

const PAGE = 100;
const NAMES_IN_SUMMARY = 5;
const READING = ["read", "stat", "list", "glob", "grep", "mcp_tools", "job_list", "job_output", "job_wait"];

export const mayHaveChangedFiles = ({ action, observation }) => observation?.attempts > 0 && !READING.includes(action?.kind);

/**
 * Calls the `look` of each watched node when it is in sight, one at a time. The server holds an answer back until the
 * step is saved, and a browser has only six connections to it.
 */
export function lookout(signal, scroller) {
  const [looks, inSight] = [new WeakMap(), new Set()];
  let busy = false;
  const observer = new IntersectionObserver(onSight, { root: scroller });
  signal.addEventListener("abort", () => observer.disconnect());

  function forget(node) {
    inSight.delete(node);
    observer.unobserve(node);
  }

  async function onSight(sightings) {
    for (const { target, isIntersecting } of sightings) inSight[isIntersecting ? "add" : "delete"](target);
    if (busy) return;
    busy = true;
    for (const node of inSight) {
      forget(node);
      if (!signal.aborted) await looks.get(node)();
    }
    busy = false;
  }

  function watch(node, look) {
    looks.set(node, look);
    observer.observe(node);
  }

  return { watch, forget };
}

/** A patch is of a folder, so the file's part is picked from its folder's. */
function filePatch(path, patchOf) {
  const node = h(".patch", h("p.remark.pulse", t("changes.loading")));
  const slash = path.lastIndexOf("/");
  const draw = (patch) => fill(node, drawFilePatch(sectionsByName(patch).get(path.slice(slash + 1))));
  patchOf(path.slice(0, slash) || "/").then(draw, (error) => fill(node, problem(error)));
  return node;
}

/** `{node, look}`. `look` asks the server, unless it has answered. */
export function changedFiles({ event }, { signal, snapshot }) {
  const { info, workingDir } = snapshot();
  const [runtime, step] = [`runtimes/${info.runtime_id}`, { action_id: event.action_id }];
  const summary = h("summary", t("changes.title"));
  const node = h("details.disclosure.changes", { ontoggle: () => node.open && look() }, summary);
  const inside = `${workingDir?.replace(/\/$/, "")}/`;
  const short = (path) => (path.startsWith(inside) ? path.slice(inside.length) : path);
  const patchOf = async (path) => (await request("GET", `${runtime}/patch`, { query: { ...step, path, masked: true }, signal })).text();
  const load = (pageId) => get(`${runtime}/changes`, { ...step, limit: PAGE, page_id: pageId }, signal);
  let asked = false;

  function row({ path, change }) {
    const head = [h("span.change", { "data-change": change }, term("change", change)), h("code", short(path))];
    return h("li", disclosure(head, () => filePatch(path, patchOf)));
  }

  function rows({ items, next_page_id: next }) {
    if (!next) return items.map(row);
    const failure = problemSlot();
    const onclick = () => failure.attempt(async () => more.replaceWith(...rows(await load(next))));
    const more = h("li.more", button(null, t("overview.more"), onclick, { class: "small" }), failure.node);
    return [...items.map(row), more];
  }

  /** With no `contents` there is nothing to open. */
  function show(words, contents) {
    fill(summary, contents && icon("chevron"), words);
    while (summary.nextSibling) summary.nextSibling.remove();
    if (contents) node.append(contents);
    else [summary.tabIndex, node.dataset.empty] = [-1, ""];
  }

  function showPage(page) {
    const { items, next_page_id: next } = page;
    if (!items.length) return show(t("changes.none"));
    const blanks = { count: count(items.length) };
    const total = next ? t("changes.over", blanks) : items.length === 1 ? t("changes.one") : t("changes.many", blanks);
    const names = items.slice(0, NAMES_IN_SUMMARY).map(({ path }) => short(path));
    show([h("span.total", total), h("code.clip", names.join(", "), items.length > names.length && ", …")], h("ul", rows(page)));
  }

  async function look() {
    if (asked) return;
    asked = true;
    if (Date.parse(event.timestamp) < Date.parse(info.created_at)) return show(t("changes.before_fork"));
    try {
      showPage(await load());
    } catch (error) {
      if (error.code === "no_such_step") return show(t("changes.merged"), h("p.remark", t("changes.merged_why")));
      if (error.code === "unsupported") return show(t("changes.no_history"));
      asked = false;
      show(t("changes.failed"), problem(error));
    }
  }

  return { node, look };
}
