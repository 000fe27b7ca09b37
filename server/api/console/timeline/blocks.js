// What entries are made of: prose, output, diffs and pictures. Each makes a bounded number of nodes, whatever it is given.

import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { markdown } from "../lib/markdown.js";

const [OUTPUT_LINES, OUTPUT_CHARACTERS] = [12, 4000];
const [DIFF_LINES, MOST_DIFF_LINES] = [24, 2000];
const [PROSE_CHARACTERS, MARKDOWN_CHARACTERS] = [6000, 50_000];
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;

/** Shows `brief`, and a button that swaps it for what `whole` makes. */
function expandable(brief, whole, words) {
  const contents = h("", brief);
  function onclick() {
    const open = toggle.ariaExpanded === "false";
    fill(contents, open ? whole() : brief);
    [toggle.ariaExpanded, toggle.textContent] = [String(open), open ? t("block.less") : words];
  }
  const toggle = h("button.expander", { type: "button", "aria-expanded": "false", onclick }, words);
  return h("", contents, toggle);
}

export const lastLines = (text) => text.trimEnd().slice(-OUTPUT_CHARACTERS).split("\n").slice(-OUTPUT_LINES).join("\n");
const firstLines = (text) => text.slice(0, OUTPUT_CHARACTERS).split("\n", OUTPUT_LINES).join("\n");

/** A long one shows its end, where a command says how it went, unless `side` is `start`. */
export function output(text, side = "end") {
  const whole = text.trimEnd();
  const brief = side === "end" ? lastLines(whole) : firstLines(whole);
  if (brief.length === whole.length) return h("pre.output", whole);
  const lines = whole.split("\n").length;
  const words = lines > OUTPUT_LINES ? t("block.all_lines", { count: count(lines) }) : t("block.all");
  return expandable(h("pre.output", brief), () => h("pre.output.whole", { tabindex: 0 }, whole), words);
}

export const json = (value) => output(typeof value === "string" ? value : JSON.stringify(value, null, 2), "start");

export function prose(text) {
  const brief = h(".prose", markdown(text.slice(0, PROSE_CHARACTERS).trim()));
  if (text.length <= PROSE_CHARACTERS) return brief;
  return expandable(brief, () => h(".prose", text.length > MARKDOWN_CHARACTERS ? text : markdown(text)), t("block.all"));
}

function diffRows(lines) {
  let [before, after] = [0, 0];
  const rows = lines.map((line) => {
    const [, old, next] = line.match(HUNK) ?? [];
    if (old) [before, after] = [Number(old), Number(next)];
    const change = { "+": "added", "-": "removed", " ": "same" }[line[0]] ?? "hunk";
    const numbers = { "data-before": ["removed", "same"].includes(change) && before++, "data-after": ["added", "same"].includes(change) && after++ };
    return h(".diff-line", { class: change, ...numbers }, h("span", line));
  });
  return h(".diff", rows);
}

/** A unified diff of one file, whose name the card already has. */
export function diff(text) {
  const lines = text.replace(/^--- .*\n\+\+\+ .*\n/, "").replace(/\r?\n$/, "").split(/\r?\n/);
  if (lines.length <= DIFF_LINES) return diffRows(lines);
  const whole = () => [diffRows(lines.slice(0, MOST_DIFF_LINES)), h("pre.output", lines.slice(MOST_DIFF_LINES).join("\n"))];
  return expandable(diffRows(lines.slice(0, DIFF_LINES)), whole, t("block.all_lines", { count: count(lines.length) }));
}

/** An image that is only an address is shown as that: the console loads nothing from outside. */
export function picture(url) {
  return url.startsWith("data:image/") ? h("img.picture", { src: url, alt: t("block.image") }) : h("p.remark", `${t("block.image")} · ${url.slice(0, 500)}`);
}
