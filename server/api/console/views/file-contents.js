// The start of a file as text, or an image, and the editing of a small one. The rest of a large file is never fetched.

import { request, upload } from "../lib/api.js";
import { colouredLines } from "../lib/colours.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { emptyState } from "../parts/controls.js";
import { dialog } from "../parts/dialog.js";

const [TEXT_BYTES, IMAGE_BYTES] = [256 * 1024, 8 * 1024 * 1024];
const NUMBERED_LINES = 10_000;
const IMAGES = new Map(Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", svg: "svg+xml" }));

/** Reads until it has more than `limit` bytes. */
async function start(response, limit) {
  const [reader, chunks] = [response.body.getReader(), []];
  for (let size = 0; size <= limit; ) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  reader.cancel();
  return new Blob(chunks);
}

/** Unlike a `blob:` URL it has no origin, so an SVG's script gets nothing even if it is opened in a tab. */
function dataUrl(blob) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });
}

/** Its text, if that is all of the file and saving it gives the same bytes again. A text area has only line feeds. */
async function editableText(blob) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await blob.arrayBuffer());
    return blob.size <= TEXT_BYTES && !(text.includes("\r") && /\r(?!\n)|(?<!\r)\n/.test(text)) ? text : null;
  } catch {
    return null;
  }
}

async function numbered(text, path) {
  const lines = await colouredLines(text.replaceAll("\r\n", "\n").replace(/\n$/, ""), path.split(".").at(-1).toLowerCase());
  if (lines.length > NUMBERED_LINES) return h("pre.card.file-text", { tabindex: 0 }, text);
  return h("pre.card.file-text.numbered", { tabindex: 0 }, lines.map((line) => h(".line", h("span", line))));
}

const readStart = async (route, path, signal, limit = TEXT_BYTES) => start(await request("GET", route, { query: { path }, signal }), limit);

/** `{nodes, text}`. There is a `text` only if the file can be edited. */
export async function fileContents(route, path, signal) {
  const imageType = IMAGES.get(path.split(".").at(-1).toLowerCase());
  const limit = imageType ? IMAGE_BYTES : TEXT_BYTES;
  const blob = await readStart(route, path, signal, limit);
  if (!blob.size) return { nodes: emptyState("file", t("files.empty_file")), text: "" };
  if (imageType && blob.size <= limit) {
    return { nodes: h("img.picture", { src: await dataUrl(blob.slice(0, limit, `image/${imageType}`)), alt: path }) };
  }
  const text = await blob.slice(0, TEXT_BYTES).text();
  if (text.includes("\0")) return { nodes: emptyState("file", t("files.binary"), h("p", t("files.binary_hint"))) };
  const clipped = blob.size > TEXT_BYTES && h("p.footnote", t("files.clipped", { size: bytes(TEXT_BYTES) }));
  return { nodes: [await numbered(text, path), clipped], text: await editableText(blob) };
}

/** Resolves to whether it was saved. It never writes over a change that was made since `before` was read. */
export function editFile(route, path, before, signal) {
  const area = h("textarea.mono.editor", { spellcheck: "false", wrap: "off", "aria-label": path });
  area.value = before;
  async function submit() {
    if ((await editableText(await readStart(route, path, signal))) !== before) throw new Error(t("files.changed_meanwhile"));
    await upload(route, { path }, new Blob([before.includes("\r\n") ? area.value.replaceAll("\n", "\r\n") : area.value]));
  }
  const saved = dialog({ title: path.split("/").at(-1), verb: t("files.save"), contents: area, submit });
  area.setSelectionRange(0, 0);
  area.scrollTop = 0;
  area.closest("dialog").oncancel = () => area.value === before.replaceAll("\r\n", "\n");
  return saved;
}
