// Makes and updates elements. Strings only ever become text nodes, so no data is parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
// Control characters but tab and line feed, and the marks that reorder text.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Spells out the characters that would otherwise be invisible, or disguise the text around them. */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `⟨U+${code.toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}

/** Nested lists are flattened, and what is absent or false is left out. */
function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

function build(make, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = make(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of nodes(rest)) element.append(child);
  return element;
}

/** `h("a.chip", {href}, "text", child)`; the tag is `div` unless named, and the attributes are optional. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) => build((tag) => document.createElementNS(SVG, tag), selector, rest);

export function fill(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/** Like `fill`, but keeps the nodes that are still wanted, so that a poll disturbs no focus and no selection. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keyOf = (node) => node?.dataset?.key;
  const [keys, kept] = [new Set(wanted.map(keyOf)), new Map()];
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) kept.set(keyOf(child), child);
    else child.remove();
  }
  wanted.forEach((next, index) => {
    const here = parent.childNodes[index] ?? null;
    const old = keyOf(next) ? kept.get(keyOf(next)) : !keyOf(here) && here;
    const node = old && old.nodeName === next.nodeName ? update(old, next) : next;
    if (node !== here) parent.insertBefore(node, here);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, next) {
  if (old instanceof Text) {
    if (old.data !== next.data) old.data = next.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = next.onclick;
  patch(old, [...next.childNodes]);
  return old;
}
