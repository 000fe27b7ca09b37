// A shell in the runtime, on xterm.js. When its connection or its container is lost, a new one starts by itself.

import { ApiError, openSocket } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { backoff, sleep } from "../lib/poll.js";
import { badge, button } from "../parts/controls.js";
import { problemSlot } from "../parts/problem.js";

/** The shell ended through no wish of its user, and another can be had. */
const PASSING = ["terminal_lost", "cut_off", "shutting_down", "replica_lost", "engine_unavailable"];
/** Leaves the alternate screen, and undoes the modes that a full-screen program had no chance to. */
const SOFT_RESET = "\x1b7\x1b[?1047l\x1b8\x1b[?1000l\x1b[!p";
const THEME = {
  background: "#0c121b", foreground: "#dce3ee", cursor: "#ff8a50", selectionBackground: "#33476b",
  black: "#2a3546", red: "#ff7b72", green: "#62d394", yellow: "#e9c062", blue: "#74b1ff", magenta: "#d2a0ff", cyan: "#5fd4dc", white: "#c3ccda",
  brightBlack: "#7d8aa0", brightRed: "#ffa198", brightGreen: "#8be9b4", brightYellow: "#f7d98b", brightBlue: "#a3ccff", brightMagenta: "#e3c3ff", brightCyan: "#92e8ee", brightWhite: "#ffffff",
};

export function terminalPanel(signal, runtime) {
  const [status, failure] = [h("span", { role: "status" }), problemSlot()];
  const again = button("retry", t("terminal.new"), () => keepConnected(), { hidden: true, class: "small" });
  const bar = h(".toolbar", { tabindex: -1 }, status, h("span.muted.hint", t("terminal.leave")), again);
  const frame = h("iframe", { src: "console/terminal.html", title: t("terminal.title"), onload: start });
  let [terminal, socket] = [null, null];

  const send = (data) => socket?.readyState === WebSocket.OPEN && socket.send(data);
  const sendSize = () => send(JSON.stringify({ type: "resize", cols: terminal.cols, rows: terminal.rows }));

  function start() {
    const { Terminal, FitAddon, document: inner } = frame.contentWindow;
    const fontFamily = getComputedStyle(frame).getPropertyValue("--mono");
    const fit = new FitAddon.FitAddon();
    // A program's output may hold links, and none is followed.
    terminal = new Terminal({ fontFamily, fontSize: 13, lineHeight: 1.2, scrollback: 5000, theme: THEME, linkHandler: { activate() {} } });
    terminal.loadAddon(fit);
    terminal.open(inner.body);
    terminal.onData((text) => send(new TextEncoder().encode(text)));
    terminal.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
    terminal.onResize(sendSize);
    // The shell takes Tab, so the keyboard needs another way out.
    terminal.attachCustomKeyEventHandler((event) => {
      if (event.key !== "Escape" || !event.shiftKey) return true;
      bar.focus();
      return false;
    });
    const resize = () => frame.offsetWidth && fit.fit();
    frame.contentWindow.addEventListener("resize", resize);
    resize();
    keepConnected();
  }

  /** Resolves to the server's last frame, if it sent one. */
  async function runShell(onOpen) {
    const { cols, rows } = terminal;
    socket = await openSocket({ scope: "terminal", runtime_id: runtime.id }, `runtimes/${runtime.id}/terminal`, { cols, rows }, signal);
    socket.binaryType = "arraybuffer";
    socket.onopen = sendSize;
    let ending = null;
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") return (ending = JSON.parse(data));
      onOpen();
      terminal.write(new Uint8Array(data));
    };
    await new Promise((resolve) => (socket.onclose = resolve));
    if (ending?.type === "error") throw new ApiError(ending);
    return ending;
  }

  async function keepConnected() {
    again.hidden = true;
    failure.clear();
    fill(status, badge("busy", t("terminal.connecting")));
    terminal.focus();
    for (let failures = 0; !signal.aborted; await sleep(backoff(failures++))) {
      let opened = false;
      const onOpen = () => {
        if (!opened) fill(status, badge("good", t("terminal.connected")));
        [opened, failures] = [true, 0];
      };
      try {
        const ending = await runShell(onOpen);
        if (ending) return end(badge("plain", t("terminal.exited", { code: ending.exit_code })));
      } catch (error) {
        if (!error.unreachable && !PASSING.includes(error.code)) {
          failure.show(error);
          return end(badge("bad", t("terminal.closed")));
        }
      }
      if (opened) terminal.write(`${SOFT_RESET}\r\n\x1b[33m${t("terminal.lost")}\x1b[0m\r\n`);
      fill(status, badge("warn", t("bar.reconnecting")));
    }
  }

  function end(reason) {
    fill(status, reason);
    again.hidden = false;
    if (document.activeElement === frame) again.focus();
  }

  return { node: h(".panel.padded.terminal", bar, failure.node, h(".terminal-frame", frame)), show: () => terminal?.focus() };
}
