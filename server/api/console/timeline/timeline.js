// Draws the log's window, and moves it as the reader scrolls. At the bottom it follows; elsewhere it holds still.

import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { badge, button, emptyState } from "../parts/controls.js";
import { problemSlot } from "../parts/problem.js";
import { lookout } from "./changes.js";
import { drawEntry } from "./entries.js";
import { fold } from "./fold.js";
import { Log } from "./log.js";
import { takenBack } from "./rewind.js";

const NEAR_END_PX = 32;
/** The next page is fetched this far from an edge, before the reader gets there. */
const NEAR_EDGE_PX = 400;

export function timeline(signal, id, { steer, changeModel, onEvent }) {
  const [list, before, after, empty] = [h("ol.entries"), h(".edge"), h(".edge"), h("")];
  const failure = problemSlot();
  const column = h(".column", before, empty, list, after, failure.node);
  const scroller = h(".scroller", { role: "log", "aria-live": "off", "aria-label": t("timeline.title"), "aria-busy": "true", tabindex: 0, onscroll }, column);
  const [jump, reach] = [button("down", t("timeline.latest"), follow, { hidden: true }), h("span", { role: "status" })];
  const log = new Log(signal, id, { onChange: schedule, onEvent, problem: failure });
  /** By key: `{revision, node, update, look}`. */
  let drawn = new Map();
  let [info, runtime, workingDir, frame, paging, lastTop] = [null, null, null, 0, false, 0];
  const sight = lookout(signal, scroller);
  const context = { id, signal, steer, changeModel, log, snapshot: () => ({ info, runtime, workingDir }), onRewound: follow };

  const gapBelow = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const scrollTo = (top) => {
    scroller.scrollTop = top;
    lastTop = scroller.scrollTop;
  };

  function schedule() {
    frame ||= requestAnimationFrame(draw);
  }

  /** What follows the last event: a question to the reader, or the model at work. The log's status is the fresher. */
  function present({ entries, pendingCalls, busy, status: logged }) {
    if (log.laterCount) return entries;
    const status = logged ?? info.execution_status;
    const asking = status === "waiting_for_confirmation" && pendingCalls.length > 0;
    const thinking = status === "running" && !busy;
    return [
      ...entries,
      ...(asking ? [{ key: `ask ${pendingCalls[0].key}`, kind: "confirmation", calls: pendingCalls }] : pendingCalls),
      ...(thinking ? [{ key: "thinking", kind: "thinking" }] : []),
    ];
  }

  function drawEntries(entries) {
    const next = new Map();
    const isTakenBack = takenBack(log.rewinds);
    for (const entry of entries) {
      const old = drawn.get(entry.key);
      const drawing = old && old.revision === entry.revision ? old : { revision: entry.revision, ...drawEntry(entry, context) };
      if (drawing !== old && drawing.look) sight.watch(drawing.node, drawing.look);
      const dimmed = isTakenBack(entry.event?.seq);
      drawing.node.toggleAttribute("data-taken-back", dimmed);
      drawing.node.ariaDescription = dimmed ? t("rewind.taken_back") : null;
      next.set(entry.key, drawing);
    }
    const hadFocus = list.contains(document.activeElement);
    for (const [key, old] of drawn) {
      if (next.get(key) === old) continue;
      sight.forget(old.node);
      old.node.remove();
    }
    let place = list.firstChild;
    for (const { node, update } of next.values()) {
      if (node === place) place = place.nextSibling;
      else list.insertBefore(node, place);
      update?.();
    }
    if (hadFocus && !list.contains(document.activeElement)) scroller.focus({ preventScroll: true });
    drawn = next;
  }

  /** Where the entries in sight are, by key. */
  function landmarks() {
    const { top, bottom } = scroller.getBoundingClientRect();
    const boxes = [...drawn].map(([key, { node }]) => [key, node.getBoundingClientRect()]);
    return boxes.filter(([, box]) => box.bottom > top && box.top < bottom);
  }

  function draw() {
    cancelAnimationFrame(frame);
    frame = 0;
    if (!log.loaded) return;
    const marks = log.following ? [] : landmarks();
    const { earlierCount, laterCount } = log;
    drawEntries(present(fold(log.events, runtime?.last_recovery)));
    patch(before, earlierCount > 0 && button(null, t("timeline.earlier", { count: count(earlierCount) }), () => turn("loadEarlier"), { class: "small" }));
    patch(after, laterCount > 0 && button(null, t("timeline.later", { count: count(laterCount) }), () => turn("loadLater"), { class: "small" }));
    patch(empty, !drawn.size && emptyState("chat", t("timeline.empty"), h("p", info.agent ? t("timeline.empty_agent") : t("timeline.empty_shell"))));
    patch(reach, log.connection === "lost" && badge("warn", t("timeline.reconnecting")));
    scroller.ariaBusy = log.connection === "open" ? null : "true";
    jump.hidden = log.following;
    const [key, box] = marks.find(([key]) => drawn.has(key)) ?? [];
    if (log.following) scrollTo(scroller.scrollHeight);
    else if (box) scrollTo(scroller.scrollTop + drawn.get(key).node.getBoundingClientRect().top - box.top);
  }

  async function turn(direction) {
    if (paging) return;
    paging = true;
    await failure.attempt(() => log[direction]());
    paging = false;
    draw();
  }

  function follow() {
    if (document.activeElement === jump) scroller.focus();
    log.follow();
    draw();
  }

  function onscroll() {
    const moved = scroller.scrollTop - lastTop;
    lastTop = scroller.scrollTop;
    if (!moved || !scroller.clientHeight) return;
    if (gapBelow() < NEAR_END_PX && !log.laterCount) log.follow();
    else if (moved < 0) log.hold();
    if (moved < 0 && !log.following && lastTop < NEAR_EDGE_PX && log.earlierCount) turn("loadEarlier");
    if (moved > 0 && gapBelow() < NEAR_EDGE_PX && log.laterCount) turn("loadLater");
    jump.hidden = log.following;
  }

  // What the reader unfolds must not be scrolled away from them. The last entry has nothing to be pushed away by.
  list.addEventListener("click", ({ target }) => {
    if (!target.closest("summary, [aria-expanded]") || target.closest(".entry") === list.lastChild) return;
    log.hold();
    requestAnimationFrame(() => requestAnimationFrame(() => (gapBelow() < NEAR_END_PX && !log.laterCount ? follow() : schedule())));
  });
  const sizes = new ResizeObserver(() => log.following && scrollTo(scroller.scrollHeight));
  sizes.observe(column);
  sizes.observe(scroller);
  signal.addEventListener("abort", () => sizes.disconnect());

  return {
    node: h(".timeline", scroller, h(".floating", reach, jump)),
    follow,
    update(...snapshots) {
      [info, runtime, workingDir] = snapshots;
      log.expect(info.last_seq);
      schedule();
    },
  };
}
