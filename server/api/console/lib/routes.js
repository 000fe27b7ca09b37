// The console's addresses: `#/?label=`, `#/conversations/ID/TAB` and `#/runtimes/ID/TAB`.

const ROUTE = /^#\/(conversations|runtimes)\/([0-9a-f-]{36})(?:\/(\w+))?$/i;

export function currentRoute() {
  const [path, ...query] = location.hash.split("?");
  const [, view = "overview", id, tab] = path.toLowerCase().match(ROUTE) ?? [];
  return { view, id, tab, query: new URLSearchParams(query.join("?")) };
}

export const overviewLink = (label) => (label ? `#/?${new URLSearchParams({ label })}` : "#/");
export const conversationLink = (id) => `#/conversations/${id}`;
export const runtimeLink = (id) => `#/runtimes/${id}`;
