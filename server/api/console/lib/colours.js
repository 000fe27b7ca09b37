// Source code in colours. Prism only cuts it into tokens, which become text nodes like any other string.

import { h } from "./dom.js";

/** Longer text would keep the page busy for too long, and so can one long line. */
const [MOST_CHARACTERS, LINE_CHARACTERS] = [100_000, 2000];
const ALIASES = { h: "c", cc: "cpp", hpp: "cpp", rs: "rust", mjs: "js", jsx: "js", tsx: "ts", console: "bash" };

let loading = null;
function prism() {
  // Or else it would look through the page by itself.
  globalThis.Prism ??= { manual: true };
  return (loading ??= import("../vendor/prism/prism.js").then(() => globalThis.Prism));
}

function* pieces(token, kind) {
  if (typeof token === "string") yield [token, kind];
  else if (Array.isArray(token)) for (const part of token) yield* pieces(part, kind);
  else yield* pieces(token.content, token.type);
}

/** For each line, its nodes. `name` is a language, or the end of a file's name. */
export async function colouredLines(text, name) {
  const plain = text.split("\n");
  if (text.length > MOST_CHARACTERS || plain.some((line) => line.length > LINE_CHARACTERS)) return plain;
  const { languages, tokenize } = await prism().catch(() => ({ languages: {} }));
  const language = Object.hasOwn(ALIASES, name) ? ALIASES[name] : name;
  if (!Object.hasOwn(languages, language) || typeof languages[language] !== "object") return plain;
  const lines = [[]];
  for (const [piece, kind] of pieces(tokenize(text, languages[language]))) {
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      lines.at(-1).push(kind && part ? h("span", { "data-token": kind }, part) : part);
    });
  }
  return lines;
}
