// What the address's fragment says: the page to show, and the token that a printed link carries.

export type Route = { page: "runs" } | { page: "run"; id: string };

export const RUNS_LINK = "#/";

export function runLink(id: string): string {
  return `#/runs/${encodeURIComponent(id)}`;
}

export function parseRoute(hash: string): Route {
  const id = /^#\/runs\/([^/?]+)/.exec(hash)?.[1];
  return id === undefined ? { page: "runs" } : { page: "run", id: decode(id) };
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
