// Parses and builds the URL's fragment, which holds the page, its view state, and the token of a printed link.
import { useCallback, useLayoutEffect, useMemo, useState } from "preact/hooks";

const PAGES = ["new", "compare", "queue", "datasets", "hardware", "team", "api"] as const;

export type Route = { page: "runs" | (typeof PAGES)[number] } | { page: "run"; id: string };

export const RUNS_LINK = "#/";
export const NEW_RUN_LINK = "#/new";
export const QUEUE_LINK = "#/queue";
export const DATASETS_LINK = "#/datasets";
export const HARDWARE_LINK = "#/hardware";
export const TEAM_LINK = "#/team";
export const API_LINK = "#/api";

export const runLink = (id: string) => `#/runs/${encodeURIComponent(id)}`;

export const cloneLink = (id: string) => withParams(NEW_RUN_LINK, { clone: id });

export const trainLink = (dataset: string) => withParams(NEW_RUN_LINK, { dataset });

export const compareLink = (ids: readonly string[]) => withParams("#/compare", { runs: ids.join(",") });

/** Returns the page that a fragment names. An unknown fragment leads to the list of runs. */
export function parseRoute(hash: string): Route {
  const [, first, id] = /^#\/([^/?]+)(?:\/([^/?]+))?/.exec(hash) ?? [];
  if (first === "runs" && id !== undefined) return { page: "run", id: decode(id) };
  return { page: PAGES.find((page) => page === first) ?? "runs" };
}

/** Changes to the fragment's query. A key whose value is null, undefined or empty is removed. A list repeats its key. */
export type ParamChanges = Record<string, string | number | string[] | null | undefined>;

const VIEW_CHANGE = "viewchange";

/** Returns the fragment's query, and a function that changes some of its keys without adding a history entry. */
export function useViewParams(): [URLSearchParams, (changes: ParamChanges) => void] {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const listening = new AbortController();
    for (const type of ["hashchange", VIEW_CHANGE]) {
      addEventListener(type, () => setHash(location.hash), { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);
  const change = useCallback((changes: ParamChanges) => {
    history.replaceState(history.state, "", withParams(location.hash, changes));
    dispatchEvent(new Event(VIEW_CHANGE));
  }, []);
  return [useMemo(() => paramsOf(hash), [hash]), change];
}

/** Returns a fragment with some keys of its query changed. */
export function withParams(hash: string, changes: ParamChanges): string {
  const params = paramsOf(hash);
  for (const [name, value] of Object.entries(changes)) {
    if (Array.isArray(value)) {
      params.delete(name);
      for (const item of value) params.append(name, item);
    } else if (value == null || value === "") params.delete(name);
    else params.set(name, String(value));
  }
  const query = params.toString().replaceAll("%2C", ",");
  return `${/^#[^?]+/.exec(hash)?.[0] ?? RUNS_LINK}${query && `?${query}`}`;
}

function paramsOf(hash: string): URLSearchParams {
  return new URLSearchParams(/\?(.*)/.exec(hash)?.[1]);
}

/** Reads the token from `#token=T` or `#/PATH?token=T`, and returns it with the rest of the fragment. */
export function splitToken(hash: string): { token: string; hash: string } | null {
  const [, path = "/", query = ""] = /^#(\/[^?]*)?\??(.*)$/.exec(hash) ?? [];
  const pairs = query.split("&");
  // URLSearchParams is not used here, because it would turn a token's `+` into a space.
  const token = pairs.find((pair) => pair.startsWith("token="))?.slice("token=".length);
  if (token === undefined) return null;
  const others = pairs.filter((pair) => !pair.startsWith("token=")).join("&");
  return { token: decode(token), hash: `#${path}${others && `?${others}`}` };
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
