// Turns a stretch of the log into the timeline's entries: an action joins its outcome, a recovery what it lost, and a
// model's call the actions that carried it out. The stretch may begin and end anywhere.

import { argumentsOf } from "./describe.js";

const ACTIONS_OF_TOOL = {
  terminal: ["run", "input", "poll", "interrupt", "close_shell"],
  file_editor: ["read", "list", "write", "edit", "insert", "undo"],
  planning_file_editor: ["read", "list", "write", "edit", "insert", "undo"],
  apply_patch: ["stat", "read", "write", "edit", "move", "remove"],
  read_file: ["read"],
  write_file: ["stat", "write"],
  edit: ["read", "write", "edit"],
  list_directory: ["list"],
  browser: ["browser"],
  glob: ["glob"],
  grep: ["grep"],
  mcp: ["mcp"],
};
const SIDE_BY_SIDE = ["read", "list", "glob", "grep", "mcp"];
const SHELL_ACTIONS = ACTIONS_OF_TOOL.terminal;

/** A tool is a name, or an object with one key. */
export const toolName = (tool) => (tool && typeof tool === "object" ? Object.keys(tool)[0] : tool);

/** The log does not say whose an action is. Calls begin in order, and only some kinds run beside the first. */
function ownerOf(action, calls) {
  if (!calls[0] || !carriesOut(action, calls[0])) return calls.find((call) => SIDE_BY_SIDE.includes(action.kind) && !call.begun && carriesOut(action, call));
  const beside = SIDE_BY_SIDE.includes(action.kind) && calls[0].latestAction && !calls[0].latestAction.observation;
  return (beside && calls.find((call) => !call.begun && carriesOut(action, call))) || calls[0];
}

function carriesOut(action, { call, tool }) {
  const fits = ACTIONS_OF_TOOL[toolName(tool)]?.includes(action.kind) && !action.shell;
  return fits && (action.kind !== "run" || action.command === argumentsOf(call)?.command);
}

/**
 * Each entry has a `key`, a `kind` and its first `event`. `revision` changes when a later event changes it.
 * One that the conversation can go back to has the event that completes it in `last`.
 * `lastRecovery` is the runtime's: between actions, only that says how a recovery ended.
 */
export function fold(events, lastRecovery) {
  const [entries, actions, shells, waits] = [[], new Map(), new Map(), new Map()];
  let [calls, recoveries, status, heldBelow] = [[], [], null, null];

  const entry = (kind, event, more) => ({ key: String(event.seq), kind, event, revision: 0, ...more });
  const add = (...parts) => entries[entries.push(entry(...parts)) - 1];
  const revise = (changed, more) => changed && Object.assign(changed, more, { revision: changed.revision + 1 });
  const endWait = (shell) => {
    revise(waits.get(shell), { over: true });
    waits.delete(shell);
  };

  /** Gives a notice to the attempt that it ends, and says whether that is in this stretch. */
  function conclude(notice) {
    const index = recoveries.findIndex(({ event }) => event.cause === notice.cause && event.method === notice.method);
    revise(recoveries[index], { notice });
    recoveries = recoveries.slice(index + 1);
    return index >= 0;
  }

  const handlers = {
    action(event) {
      const { action } = event;
      const owner = ownerOf(action, calls);
      const added = add("action", event, { action, byAgent: Boolean(owner) });
      if (owner) Object.assign(owner, { begun: true, latestAction: added });
      actions.set(event.action_id, added);
      if (SHELL_ACTIONS.includes(action.kind)) added.shell = action.shell ?? "default";
    },
    observation(event) {
      const { observation } = event;
      const ended = actions.get(event.action_id) ?? add("action", event);
      revise(ended, { observation, endedAt: event.timestamp, notices: observation.recoveries.filter((notice) => !conclude(notice)) });
      if (!ended.byAgent) ended.last = event;
      if (!ended.shell || observation.error?.code === "shell_busy") return;
      revise(shells.get(ended.shell), { open: false });
      shells.set(ended.shell, revise(ended, { open: ["running", "waiting_for_input"].includes(observation.status) }));
    },
    recovery(event) {
      // A further attempt means that the one before it failed.
      if (event.attempt > 1 && recoveries.at(-1)?.event.method !== event.method) recoveries.pop();
      recoveries.push(add("recovery", event));
    },
    error(event) {
      recoveries = [];
      add("error", event);
    },
    model_reply(event) {
      const { text, reasoning, tool_calls: made = [] } = event.message;
      endWait(undefined);
      if (text.trim() || reasoning) add("reply", event, { last: !made.length && event });
      calls.push(...made.map((call, part) => entry("call", event, { key: `${event.seq}.${part}`, call, tool: event.tools[part] })));
    },
    tool_result(event) {
      const { outcome, call: place } = event;
      const key = `${place.seq}.${place.part ?? 0}`;
      const { call = { name: event.name }, tool = outcome.tool, begun = null, latestAction } = calls.find((open) => open.key === key) ?? { begun: true };
      calls = calls.filter((open) => open.key !== key);
      const toldByActions = begun && outcome.status === "answered" && toolName(tool) in ACTIONS_OF_TOOL && !(tool === "apply_patch" && outcome.answer.is_error);
      if (toldByActions) revise(latestAction, { last: event });
      else add("call", event, { call, tool, outcome, last: event });
    },
    message: (event) => add("message", event, { last: event }),
    system_prompt(event) {
      add("system_prompt", event);
      if (event.left_out) add("left_out", event, { key: `${event.seq}.left_out` });
    },
    sub_agent(event) {
      heldBelow = event.held?.map((call, part) => entry("call", event, { key: `${event.seq}.${part}`, call }));
      add("sub_agent", event);
    },
    rewind(event) {
      calls = [];
      endWait(undefined);
      if (event.files) for (const running of shells.values()) revise(running, { open: false });
      // The runtime has just logged the same rewind as a recovery.
      if (event.files && entries.at(-1)?.event.method === "rewind") entries.pop();
      add("rewind", event);
    },
    runtime_recovery_scheduled(event) {
      endWait(event.shell);
      waits.set(event.shell, add("wait", event));
    },
    runtime_recovery_injected(event) {
      endWait(event.shell);
      add(event.kind, event);
    },
    runtime_recovery_exhausted: (event) => handlers.runtime_recovery_injected(event),
    status(event) {
      const [before, now] = [status, event.execution_status];
      status = now;
      if (now !== "running") endWait(undefined);
      if (now !== "waiting_for_confirmation") heldBelow = null;
      if (["finished", "stuck"].includes(now)) add("milestone", event, { name: now });
      if (now === "running" && ["paused", "error", "stuck"].includes(before)) add("milestone", event, { name: "resumed" });
      if (now === "running" && before === "waiting_for_confirmation") add("milestone", event, { name: "allowed" });
    },
    pause: (event) => add("milestone", event, { name: "paused" }),
    interrupt: (event) => add("milestone", event, { name: "interrupted" }),
    // The heading shows the title.
    setting: (event) => event.name === "title" || add("setting", event),
    usage() {},
  };

  for (const event of events) {
    if (Object.hasOwn(handlers, event.kind)) handlers[event.kind](event);
    else add(event.kind, event);
  }
  const latest = recoveries.findLast(({ event }) => Date.parse(event.timestamp) <= Date.parse(lastRecovery?.at));
  if (latest && latest.event.method === lastRecovery.method) revise(latest, { notice: lastRecovery });
  return { entries, pendingCalls: heldBelow ?? calls.filter((call) => !call.begun), busy: calls.length > 0 || waits.has(undefined), status };
}
