// Markdown as elements. Marked only cuts it into tokens: HTML in it stays text, and an image is never loaded.

import { Lexer, Tokenizer, getDefaults } from "../vendor/marked/marked.js";
import { colouredLines } from "./colours.js";
import { fill, h } from "./dom.js";

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'" };
/** Marked escapes text for HTML, which no text node wants. */
const plain = (text) => text.replace(/&(amp|lt|gt|quot|#39);/g, (entity) => ENTITIES[entity]);

class WithoutHtml extends Tokenizer {
  html() {}
  tag() {}
}

function link(address, words) {
  const href = plain(address);
  return /^(https?|mailto):/i.test(href) ? h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, words) : words;
}

function codeBlock({ text, lang }) {
  const node = h("pre", text);
  if (lang) colouredLines(text, lang.split(" ")[0].toLowerCase()).then((lines) => fill(node, lines.map((line, index) => [index > 0 && "\n", line])));
  return node;
}

function table({ header, rows, align }) {
  const row = (tag, cells) => h("tr", cells.map((cell, index) => h(tag, { "data-align": align[index] }, draw(cell.tokens))));
  return h(".table", { tabindex: 0 }, h("table", h("thead", row("th", header)), h("tbody", rows.map((cells) => row("td", cells)))));
}

const item = ({ task, checked, tokens }) => h("li", task && (checked ? "☑ " : "☐ "), draw(tokens));
const wrapped = (selector) => (token) => h(selector, draw(token.tokens));

const KINDS = {
  space: () => null,
  br: () => h("br"),
  hr: () => h("hr"),
  paragraph: wrapped("p"),
  // The page has an outline of its own, which a reply's headings are no part of.
  heading: wrapped("p.heading"),
  blockquote: wrapped("blockquote"),
  strong: wrapped("strong"),
  em: wrapped("em"),
  del: wrapped("del"),
  code: codeBlock,
  codespan: ({ text }) => h("code", plain(text)),
  escape: ({ text }) => plain(text),
  text: ({ tokens, text }) => (tokens ? draw(tokens) : plain(text)),
  link: ({ href, tokens }) => link(href, draw(tokens)),
  image: ({ href, text }) => link(href, plain(text || href)),
  list: ({ ordered, start, items }) => h(ordered ? "ol" : "ul", { start: ordered && start }, items.map(item)),
  table,
};

const draw = (tokens) => tokens.map((token) => (Object.hasOwn(KINDS, token.type) ? KINDS[token.type](token) : token.raw));

export function markdown(text) {
  try {
    return draw(new Lexer({ ...getDefaults(), mangle: false, tokenizer: new WithoutHtml() }).lex(text));
  } catch {
    // It is nested too deeply.
    return text;
  }
}
