// An action or a model's call in one line: an icon, a verb, and what it acts on.

import { term } from "../lib/i18n.js";

const ICONS = {
  read: "file", write: "edit", edit: "edit", insert: "edit", undo: "edit",
  list: "folder", glob: "search", grep: "search", mcp: "tool", mcp_tools: "tool", browser: "search",
};
const EDITOR_VERBS = new Map(Object.entries({ view: "read", create: "write", insert: "insert", undo_edit: "undo" }));

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
/** A model may put any JSON where text belongs. */
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? undefined));
const described = (kind, subject) => ({ iconName: ICONS[kind] ?? "terminal", verb: term("verb", kind), subject: asText(subject) ?? "" });

export function describeAction(action) {
  const { kind, command, argv, code, text, pattern, path, server, tool, job } = action;
  const mcp = server && [server, tool].filter(Boolean).join(" · ");
  const steps = action.steps?.map((step) => Object.values(step).filter((value) => typeof value !== "object").join(" ")).join(", ");
  return described(kind, steps ?? command ?? argv?.map(quoted).join(" ") ?? code ?? text ?? pattern ?? path ?? mcp ?? job);
}

/** A model's arguments need not be JSON, or an object. */
export function argumentsOf(call) {
  try {
    const parsed = JSON.parse(call.arguments);
    return parsed?.constructor === Object ? parsed : null;
  } catch {
    return null;
  }
}

/** `tool` is null for a call that cannot be made. A call that only says something has it in `words`. */
export function describeCall(call, tool) {
  const given = argumentsOf(call) ?? {};
  switch (tool) {
    case "terminal":
      return described(given.is_input === true ? "input" : given.command ? "run" : "poll", given.command);
    case "file_editor":
    case "planning_file_editor":
      return described(EDITOR_VERBS.get(given.command) ?? "edit", given.path);
    case "glob":
    case "grep":
      return described(tool, given.pattern);
    default: {
      const words = asText({ think: given.thought, finish: given.message }[tool]);
      return { iconName: "tool", verb: term("verb", "mcp"), subject: tool === "task" ? `${call.name} · ${asText(given.description ?? given.subagent_type) ?? ""}` : call.name, words };
    }
  }
}
