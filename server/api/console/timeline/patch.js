// A patch of several files, as the server writes one.

import { h } from "../lib/dom.js";
import { t } from "../lib/i18n.js";
import { diff } from "./blocks.js";

const PATCH_HEAD = /^diff --git (?:"a\/([^"]*)"|a\/(\S+))/;

/** Git puts a name that is not plain in quotes, with its bytes in octal. */
function nameIn(section) {
  const [, quoted, plain] = section.match(PATCH_HEAD) ?? [];
  const bytes = quoted?.match(/\\\d{3}|./g).map((part) => (part.length > 1 ? parseInt(part.slice(1), 8) : part.charCodeAt(0)));
  return bytes ? new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(bytes)) : plain;
}

/** A file that has become a link, or the reverse, has two. */
export const sectionsByName = (patch) => Map.groupBy(patch.split(/(?<=\n)(?=diff --git )/), nameIn);

function drawSection(section) {
  const hunks = section.indexOf("\n@@ ");
  if (hunks >= 0) return diff(section.slice(hunks + 1));
  return h("p.remark", /^(Binary files |GIT binary patch$)/m.test(section) ? t("changes.not_text") : t("changes.no_lines"));
}

export const drawFilePatch = (sections = [""]) => sections.map(drawSection);
