// A window on a conversation's log. It holds a few hundred events however long the log is, so the page stays quick.
//
// `tail` is always the log's end, and a socket keeps it so. While the reader looks at something earlier, `held` is
// shown instead, and nothing moves under their eyes.

import { get, openSocket } from "../lib/api.js";
import { backoff, sleep } from "../lib/poll.js";

const PAGE = 120;
const TAIL = 2 * PAGE;
const MOST = 4 * PAGE;
/** Of each running command's output, and of the reply being written. */
const LIVE_CHARACTERS = 32 * 1024;
const LAG_MS = 1500;

const firstOf = (events) => events[0]?.seq ?? 1;
const lastOf = (events) => events.at(-1)?.seq ?? 0;

/** A carriage return draws its line again, as a progress bar does. */
function extended(text, more) {
  return (text + more).slice(-LIVE_CHARACTERS).split("\n").map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1)).join("\n");
}

export class Log {
  #tail = [];
  #held = null;
  #socket = null;
  /** The log's length in the latest snapshot, and when that came. */
  #expected = null;
  loaded = false;
  /** `opening` until the socket first opens or fails; then `open` or `lost`. */
  connection = "opening";
  /** By action: what it has printed so far. */
  output = new Map();
  /** The reply that the model is writing. */
  draft = "";
  /** By the number of each rewind: the event that it went back to. They stay when the window moves on. */
  rewinds = new Map();

  constructor(signal, id, { onChange, onEvent, problem }) {
    Object.assign(this, { signal, id, onChange, onEvent, problem });
  }

  get events() {
    return this.#held ?? this.#tail;
  }

  get following() {
    return !this.#held;
  }

  get earlierCount() {
    return firstOf(this.events) - 1;
  }

  get laterCount() {
    return lastOf(this.#tail) - lastOf(this.events);
  }

  hold() {
    this.#held ??= [...this.#tail];
  }

  follow() {
    if (this.#held && !this.laterCount) this.#tail = this.#held;
    this.#held = null;
  }

  async loadEarlier() {
    this.hold();
    const through = this.earlierCount;
    const page = await this.#range(Math.max(0, through - PAGE), through);
    if (this.#held && this.earlierCount === through) this.#held = [...page, ...this.#held].slice(0, MOST);
  }

  async loadLater() {
    const after = lastOf(this.events);
    const page = await this.#range(after, after + Math.min(PAGE, this.laterCount));
    if (this.#held && lastOf(this.#held) === after) this.#held = [...this.#held, ...page].slice(-MOST);
  }

  /** Takes each snapshot's `last_seq`. A socket that lags a whole poll behind has died in silence. */
  expect(lastSeq) {
    const stalled = this.loaded && lastOf(this.#tail) < this.#expected.seq && performance.now() - this.#expected.at > LAG_MS;
    if (stalled) this.#socket?.dispatchEvent(new Event("close"));
    const first = !this.#expected;
    this.#expected = { seq: lastSeq, at: performance.now() };
    if (first) this.#keepConnected();
  }

  async #range(after, through) {
    const events = [];
    // A page of large events comes short.
    while (after + events.length < through) {
      const from = after + events.length;
      const { items } = await get(`conversations/${this.id}/log`, { after: from, limit: through - from }, this.signal);
      if (!items.length) break;
      events.push(...items);
      for (const event of items) this.#noteRewind(event);
    }
    return events;
  }

  async #keepConnected() {
    for (let failures = 0; !this.signal.aborted; await sleep(backoff(failures++))) {
      try {
        await this.#catchUp();
        const scope = { scope: "log", conversation_id: this.id };
        const socket = await openSocket(scope, `conversations/${this.id}/log/socket`, { after: lastOf(this.#tail) }, this.signal);
        this.#socket = socket;
        socket.onopen = () => {
          failures = 0;
          this.problem.clear();
          this.connection = "open";
          this.onChange();
        };
        socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
        await new Promise((resolve) => (socket.onclose = resolve));
        socket.close();
        socket.onmessage = null;
      } catch (error) {
        if (error.code === "not_found" || this.signal.aborted) return;
        if (!error.unreachable) this.problem.show(error);
      }
      this.connection = "lost";
      this.onChange();
    }
  }

  /** After a long absence, what was missed is skipped, and fetched only if the reader goes back to it. */
  async #catchUp() {
    const end = this.#expected.seq;
    const after = Math.max(lastOf(this.#tail), end - TAIL);
    const missed = await this.#range(after, end);
    this.#tail = after === lastOf(this.#tail) ? [...this.#tail, ...missed].slice(-TAIL) : missed;
    for (const event of missed) this.#settle(event);
    this.loaded = true;
    this.onChange();
  }

  #receive(item) {
    if (item.seq) {
      if (this.#held?.length < MOST && item.seq === lastOf(this.#held) + 1) this.#held.push(item);
      this.#tail = [...this.#tail.slice(1 - TAIL), item];
      this.#settle(item);
      this.#noteRewind(item);
      this.onEvent(item);
    } else if (item.kind === "output") {
      this.output.set(item.action_id, extended(this.output.get(item.action_id) ?? "", (item.skipped_bytes ? "\n⋯\n" : "") + item.text));
    } else if (item.kind === "progress") {
      // Only this tells a reader who came late what was printed before.
      const latest = extended("", item.latest_output);
      if (latest.length > (this.output.get(item.action_id)?.length ?? 0)) this.output.set(item.action_id, latest);
    } else if (item.kind === "reply_delta") {
      this.draft = ((item.restart ? "" : this.draft) + item.text).slice(-LIVE_CHARACTERS);
    }
    this.onChange();
  }

  #noteRewind({ kind, seq, to_seq: toSeq }) {
    if (kind === "rewind") this.rewinds.set(seq, toSeq);
  }

  /** Drops the live news that a stored event replaces. */
  #settle({ kind, action_id: actionId }) {
    if (kind === "observation") this.output.delete(actionId);
    if (["model_reply", "interrupt", "error", "runtime_recovery_scheduled"].includes(kind)) this.draft = "";
  }
}
