// Small pieces that every view uses.

import { h } from "../lib/dom.js";
import { term } from "../lib/i18n.js";
import { overviewLink } from "../lib/routes.js";
import { icon } from "./icons.js";

const TONES = {
  creating: "busy",
  ready: "good",
  recovering: "rescue",
  failed: "bad",
  running: "busy",
  paused: "warn",
  waiting_for_confirmation: "warn",
  waiting_for_provider: "warn",
  finished: "good",
  error: "bad",
  stuck: "bad",
};

export const badge = (tone, ...words) => h("span.badge", { "data-tone": tone }, words);
export const statusBadge = (status) => badge(TONES[status] ?? "plain", term("status", status));
export const conversationBadge = (info) => statusBadge(info.provider_wait ? "waiting_for_provider" : info.execution_status);

export function button(iconName, words, onclick, attributes) {
  return h("button.button", { type: "button", onclick, ...attributes }, iconName && icon(iconName), h("span", words));
}

export function iconButton(iconName, label, onclick, attributes) {
  return h("button.button.quiet.square", { type: "button", title: label, "aria-label": label, onclick, ...attributes }, icon(iconName));
}

export function labelChips(labels = {}) {
  const chip = ([name, value]) => h("a.chip", { href: overviewLink(`${name}=${value}`) }, h("span.muted", name, "="), value);
  return Object.keys(labels).length > 0 && h(".chips", Object.entries(labels).map(chip));
}

export function emptyState(iconName, title, ...rest) {
  return h(".empty", h(".emblem", icon(iconName)), h("p.empty-title", title), rest);
}

/** Sets what stands between backticks as code. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const field = (label, input, hint) => h("label.field", h("span", label), input, hint && h("small.muted", hint));

export const textInput = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
export const given = (control) => control.value.trim() || undefined;

/** Its contents are made when it is first opened. */
export function disclosure(summary, contents) {
  const ontoggle = () => node.children.length === 1 && node.append(contents());
  const node = h("details.disclosure", { ontoggle }, h("summary", icon("chevron"), summary));
  return node;
}
