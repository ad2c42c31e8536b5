// What the address's fragment says: the page to show, its view, and the token that a printed link carries.
import { useCallback, useLayoutEffect, useMemo, useState } from "preact/hooks";

const PAGES = ["new", "compare", "datasets", "hardware", "api"] as const;

export type Route = { page: "runs" | (typeof PAGES)[number] } | { page: "run"; id: string };

export const RUNS_LINK = "#/";
export const NEW_RUN_LINK = "#/new";
export const DATASETS_LINK = "#/datasets";
export const HARDWARE_LINK = "#/hardware";
export const API_LINK = "#/api";

export const runLink = (id: string) => `#/runs/${encodeURIComponent(id)}`;

export const cloneLink = (id: string) => withParams(NEW_RUN_LINK, { clone: id });

export const trainLink = (dataset: string) => withParams(NEW_RUN_LINK, { dataset });

export const compareLink = (ids: readonly string[]) => withParams("#/compare", { runs: ids.join(",") });

export function parseRoute(hash: string): Route {
  const [, first, id] = /^#\/([^/?]+)(?:\/([^/?]+))?/.exec(hash) ?? [];
  if (first === "runs" && id !== undefined) return { page: "run", id: decode(id) };
  return { page: PAGES.find((page) => page === first) ?? "runs" };
}

/** A key that is null, undefined or empty leaves the address. */
export type ParamChanges = Record<string, string | number | null | undefined>;

const VIEW_CHANGE = "viewchange";

/** The fragment's query, and a function that changes some of its keys without a new entry in the history. */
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
    history.replaceState(null, "", withParams(location.hash, changes));
    dispatchEvent(new Event(VIEW_CHANGE));
  }, []);
  return [useMemo(() => paramsOf(hash), [hash]), change];
}

export function withParams(hash: string, changes: ParamChanges): string {
  const params = paramsOf(hash);
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") params.delete(name);
    else params.set(name, String(value));
  }
  const query = params.toString().replaceAll("%2C", ",");
  return `${/^#[^?]+/.exec(hash)?.[0] ?? RUNS_LINK}${query && `?${query}`}`;
}

function paramsOf(hash: string): URLSearchParams {
  return new URLSearchParams(/\?(.*)/.exec(hash)?.[1]);
}

/** Reads `#token=T` and `#/PATH?token=T`, and gives back the fragment without the token. */
export function splitToken(hash: string): { token: string; hash: string } | null {
  const [, path = "/", query = ""] = /^#(\/[^?]*)?\??(.*)$/.exec(hash) ?? [];
  const pairs = query.split("&");
  // Not URLSearchParams, which would turn a token's `+` into a space.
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
