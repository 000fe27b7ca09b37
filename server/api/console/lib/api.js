// Calls the server. The key is kept in this tab's sessionStorage and sent only in a header; URLs get tickets.

const ROOT = new URL("../../", import.meta.url);
const KEY = "lifeboat.key";
// `Date` is in whole seconds, so a smaller difference between the clocks means nothing.
const SKEW_NOTICED_MS = 3000;

/** Tells of changes with the events `key` and `reach`. */
class Session extends EventTarget {
  reachable = true;
  /** The server refused a key that it had taken before. */
  expired = false;
  /** How far the server's clock is ahead of the browser's, in milliseconds. */
  skew = 0;

  get key() {
    return sessionStorage.getItem(KEY);
  }

  setKey(key, { expired = false } = {}) {
    if (key) sessionStorage.setItem(KEY, key);
    else sessionStorage.removeItem(KEY);
    this.expired = expired;
    this.dispatchEvent(new Event("key"));
  }

  setReachable(reachable) {
    if (this.reachable === reachable) return;
    this.reachable = reachable;
    this.dispatchEvent(new Event("reach"));
  }
}

export const session = new Session();

/** A refusal by the server, or with `unreachable` a request that got no answer from it. */
export class ApiError extends Error {
  constructor({ code, detail, unreachable = false }) {
    super(detail);
    Object.assign(this, { code, detail, unreachable });
  }
}

function refusal(status, text) {
  try {
    const { code, detail } = JSON.parse(text);
    if (code) return new ApiError({ code, detail });
  } catch {
    // It is a proxy's own page.
  }
  return new ApiError({ detail: `HTTP ${status}`, unreachable: [0, 502, 503, 504].includes(status) });
}

export function address(path, query = {}) {
  const url = new URL(`api/${path}`, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return url;
}

/** A change of network fails the requests under way, though the server is there. */
export const fetchTwice = (url, options) => fetch(url, options).catch(() => fetch(url, options));

/** Resolves to the response if it is a success. */
export async function request(method, path, { query, body, headers, signal, key = session.key } = {}) {
  const options = { method, signal, cache: "no-store", body: body && JSON.stringify(body) };
  options.headers = { authorization: `Bearer ${key}`, "content-type": "application/json", ...headers };
  const repeatable = method === "GET" || "idempotency-key" in options.headers;
  const response = await (repeatable ? fetchTwice : fetch)(address(path, query), options).catch((error) => {
    signal?.throwIfAborted();
    session.setReachable(false);
    throw new ApiError({ detail: error.message, unreachable: true });
  });
  const skew = Date.parse(response.headers.get("date")) - Date.now();
  session.skew = Math.abs(skew) > SKEW_NOTICED_MS ? skew : 0;
  const error = response.ok ? null : refusal(response.status, await response.text());
  session.setReachable(!error?.unreachable);
  if (error?.code === "unauthorized" && key === session.key) session.setKey(null, { expired: true });
  if (error) throw error;
  return response;
}

export const get = async (path, query, signal) => (await request("GET", path, { query, signal })).json();
export const post = async (path, body = {}, options) => (await request("POST", path, { body, ...options })).json();

/** The items of every page of a list. */
export async function getAll(path, query, signal) {
  const items = [];
  let page = {};
  do {
    page = await get(path, { ...query, limit: 1000, page_id: page.next_page_id }, signal);
    items.push(...page.items);
  } while (page.next_page_id);
  return items;
}

/** For `Idempotency-Key`. `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
export const freshKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** An address that opens with no key, for a short while. */
export async function ticketed(scope, path, query, signal) {
  const { ticket } = await post("tickets", scope, { signal });
  return address(path, { ...query, ticket });
}

export async function openSocket(scope, path, query, signal) {
  const url = await ticketed(scope, path, query, signal);
  signal.throwIfAborted();
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  socket.addEventListener("close", () => signal.removeEventListener("abort", close));
  return socket;
}

/** Saves an answer as a file. */
export async function save(path, name, signal) {
  const href = URL.createObjectURL(await (await request("GET", path, { signal })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `fetch` cannot report an upload's progress. */
export function upload(path, query, file, onProgress = () => {}) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("PUT", address(path, query));
    call.setRequestHeader("authorization", `Bearer ${session.key}`);
    call.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 0);
    call.onloadend = () => (call.status === 204 ? resolve() : reject(refusal(call.status, call.responseText)));
    call.send(file);
  });
}
