// Keeps a page connected to the server: it follows a socket, polls beside it, and reconnects with backoff when either
// fails.
import { delay } from "../delay";
import { Observable } from "../observable";
import type { ConnectionState } from "./connection-state";
import { ApiError } from "./transport";
import type { LogEntry } from "./types";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 5_000;
const OPEN_DEADLINE_MS = 15_000;
const NORMAL_CLOSURE = 1000;
/** A page stops calling itself live when a poll has had no answer for this long. The poll goes on waiting. */
const SILENCE_MS = 3_000;

/** When the latest poll that got an answer was sent, by `performance.now()`. */
export const lastAnsweredPoll = new Observable(0);

/** For each attempt's signal, the function that its polls tell when the server falls silent and when it answers. */
const silenceListeners = new WeakMap<AbortSignal, (isSilent: boolean) => void>();

/**
 * Calls `attempt` until it returns or fails with a permanent error, or until `disconnect` is aborted. Each attempt
 * receives a signal that is aborted when that attempt ends.
 */
export async function stayConnected(
  disconnect: AbortSignal,
  report: (connection: ConnectionState) => void,
  attempt: (signal: AbortSignal, onLive: () => void) => Promise<void>,
): Promise<void> {
  let retryMs = FIRST_RETRY_MS;
  while (!disconnect.aborted) {
    const ended = new AbortController();
    const startedAt = performance.now();
    const signal = AbortSignal.any([disconnect, ended.signal]);
    let isLive = false;
    silenceListeners.set(signal, (isSilent) => {
      if (isLive && !signal.aborted) report({ status: isSilent ? "reconnecting" : "live" });
    });
    try {
      await attempt(signal, () => {
        isLive = true;
        report({ status: "live" });
      });
      report({ status: "finished" });
      return;
    } catch (error) {
      if (error instanceof ApiError && isPermanentError(error.status)) {
        report({ status: "refused", httpStatus: error.status, detail: error.message });
        return;
      }
      report({ status: "reconnecting" });
    } finally {
      ended.abort();
    }
    // Only a connection that lasted resets the backoff, so that a server that accepts and then fails is not flooded.
    if (performance.now() - startedAt > MAX_RETRY_MS) retryMs = FIRST_RETRY_MS;
    await delay(retryMs * (0.75 + Math.random() / 2));
    retryMs = Math.min(retryMs * 2, MAX_RETRY_MS);
  }
}

/**
 * Passes a socket's log entries to `onEntry`. Resolves when the server closes the socket normally, and rejects when it
 * ends in any other way.
 */
export function followSocket(
  socket: WebSocket,
  signal: AbortSignal,
  { onOpen, onEntry }: { onOpen: () => void; onEntry: (entry: LogEntry) => void },
): Promise<void> {
  return new Promise((resolve, reject) => {
    const abort = () => {
      socket.close();
      reject(new Error("the stream was abandoned"));
    };
    const deadline = setTimeout(abort, OPEN_DEADLINE_MS);
    signal.addEventListener("abort", abort);
    socket.onopen = () => {
      clearTimeout(deadline);
      onOpen();
    };
    socket.onmessage = ({ data }: MessageEvent<string>) => onEntry(JSON.parse(data) as LogEntry);
    socket.onclose = ({ code }) => {
      clearTimeout(deadline);
      if (code === NORMAL_CLOSURE) resolve();
      else reject(new Error(`the stream closed with code ${code}`));
    };
  });
}

/**
 * Calls `refresh` at intervals, while the tab is visible, until it fails. Such a failure is also how a silent network
 * is detected.
 */
export async function poll(signal: AbortSignal, intervalMs: number, refresh: () => Promise<void>): Promise<never> {
  for (;;) {
    await delay(intervalMs);
    signal.throwIfAborted();
    if (!document.hidden) await watchForSilence(refresh, silenceListeners.get(signal));
  }
}

async function watchForSilence(refresh: () => Promise<void>, onSilence?: (isSilent: boolean) => void): Promise<void> {
  const sentAt = performance.now();
  const silence = new AbortController();
  const timer = setTimeout(() => {
    silence.abort();
    onSilence?.(true);
  }, SILENCE_MS);
  await refresh().finally(() => clearTimeout(timer));
  if (silence.signal.aborted) onSilence?.(false);
  lastAnsweredPoll.set(sentAt);
}

/** Whether a retry would get the same HTTP status. */
export function isPermanentError(status: number): boolean {
  return status < 500 && status !== 408 && status !== 429;
}
