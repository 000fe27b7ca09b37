// Work that repeats for as long as a view is shown.

const POLL_MS = 2000;

/** Waits longer after each failure, up to five seconds. */
export const backoff = (failures) => Math.min(250 * 2 ** failures, 5000);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Calls `look` now and every two seconds while the page is in sight, never twice at once. Its failure goes to
 * `problem`, unless the server is away: the top bar says that. Returns a function that asks for a look at once.
 */
export function poll(signal, problem, look) {
  let [timer, busy, again] = [0, false, false];
  async function run() {
    clearTimeout(timer);
    again = busy;
    if (busy || signal.aborted) return;
    busy = true;
    try {
      await look();
      problem.clear();
    } catch (error) {
      if (!signal.aborted && !error.unreachable) problem.show(error);
    }
    busy = false;
    if (again || !document.hidden) timer = setTimeout(run, again ? 0 : POLL_MS);
  }
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  timer = setTimeout(run);
  return run;
}
