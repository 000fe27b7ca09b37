// The start of a file as text, or an image. The rest of a large file is never fetched.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { emptyState } from "../parts/controls.js";

const [TEXT_BYTES, IMAGE_BYTES] = [256 * 1024, 8 * 1024 * 1024];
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

export async function fileContents(route, path, signal) {
  const imageType = IMAGES.get(path.split(".").at(-1).toLowerCase());
  const limit = imageType ? IMAGE_BYTES : TEXT_BYTES;
  const blob = await start(await request("GET", route, { query: { path }, signal }), limit);
  if (!blob.size) return emptyState("file", t("files.empty_file"));
  if (imageType && blob.size <= limit) {
    return h("img.picture", { src: await dataUrl(blob.slice(0, limit, `image/${imageType}`)), alt: path });
  }
  const text = await blob.slice(0, TEXT_BYTES).text();
  if (text.includes("\0")) return emptyState("file", t("files.binary"), h("p", t("files.binary_hint")));
  return [h("pre.card.file-text", { tabindex: 0 }, text), blob.size > TEXT_BYTES && h("p.footnote", t("files.clipped", { size: bytes(TEXT_BYTES) }))];
}
