// Follows the gateway's pulse, which says that something has changed. A hidden tab holds no
// connection, since a browser allows only six to a host.

import { isFinal, stream } from "./api.js";

const retryMs = 1000;

/** Sends "status" with each pulse or loss of the connection, and "change" when a page should ask again. */
export const live = Object.assign(new EventTarget(), {
  /** @type {api.Pulse} */
  pulse: { user: "", team: "", admin: false, sequence: 0, now: "", queued: 0, teams: [] },
  connected: false,
});

let clockErrorMs = 0;

/** The time by the gateway's clock. */
export function now() {
  return Date.now() - clockErrorMs;
}

/**
 * Waits so long, or until the signal or one of the events comes.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @param {...[EventTarget, string]} events
 * @returns {Promise<void>}
 */
export function pause(ms, signal, ...events) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const end = () => {
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    const timer = setTimeout(end, ms);
    for (const [target, name] of events) target.addEventListener(name, end, { signal: over.signal });
    signal.addEventListener("abort", end, { signal: over.signal });
    if (signal.aborted) end();
  });
}

/**
 * Runs a step again and again while the tab is shown, until it returns true or is refused for
 * good. The step's signal also ends when the tab is hidden.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<boolean | void>} step
 * @param {(error: unknown) => void} [failed]
 */
export async function repeat(signal, step, failed) {
  while (!signal.aborted) {
    if (document.hidden) {
      await pause(60_000, signal, [document, "visibilitychange"]);
      continue;
    }
    const shown = new AbortController();
    const hide = () => shown.abort();
    document.addEventListener("visibilitychange", hide);
    try {
      if (await step(AbortSignal.any([signal, shown.signal]))) return;
    } catch (error) {
      if (signal.aborted || shown.signal.aborted) continue;
      failed?.(error);
      if (isFinal(error)) return;
      await pause(retryMs, signal);
    } finally {
      document.removeEventListener("visibilitychange", hide);
    }
  }
}

/** @param {AbortSignal} signal */
export function followPulse(signal) {
  let connection = 0, heard = -1;
  const take = (/** @type {string[]} */ data) => {
    if (data.length === 0) return;
    /** @type {api.Pulse} */
    const pulse = JSON.parse(data[data.length - 1]);
    const changed = pulse.sequence !== live.pulse.sequence || heard !== connection;
    clockErrorMs = Date.now() - Date.parse(pulse.now);
    heard = connection;
    Object.assign(live, { pulse, connected: true }).dispatchEvent(new Event("status"));
    if (changed) live.dispatchEvent(new Event("change"));
  };
  const follow = async (/** @type {AbortSignal} */ shown) => {
    connection++;
    await stream("/dashboard/pulse", shown, take);
    throw new Error("the pulse has ended");
  };
  void repeat(signal, follow, () => Object.assign(live, { connected: false }).dispatchEvent(new Event("status")));
}
