// Authenticated HTTP requests and WebSockets, addressed relative to the page.
import { session, signOut } from "./session";
import type { Problem } from "./types";

const ANSWER_DEADLINE_MS = 30_000;

export type Query = Record<string, string | number | undefined>;

/** The server answered with an error. The message is the problem's `detail`. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(detail);
  }
}

/** The server's address as this browser reaches it, with any path prefix and no final slash. */
export function serverUrl(): string {
  return new URL(".", location.href).href.slice(0, -1);
}

export async function request(
  method: string,
  path: string,
  { query, body, deadlineMs = ANSWER_DEADLINE_MS }: { query?: Query; body?: unknown; deadlineMs?: number } = {},
): Promise<Response> {
  const { token } = session.value;
  const headers = new Headers({ Authorization: `Bearer ${utf8Bytes(token ?? "")}` });
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const response = await fetch(apiUrl(path, query), {
    method,
    headers,
    body: body === undefined ? null : JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(deadlineMs),
  });
  if (response.ok) return response;
  if (response.status === 401 && token !== null && token === session.value.token) signOut({ refused: true });
  // A proxy in front of the server may answer with something other than a problem.
  const problem = (await response.json().catch(() => null)) as Partial<Problem> | null;
  throw new Refusal(response.status, problem?.detail ?? `The server answered with status ${response.status}.`);
}

export async function json<Answer>(...call: Parameters<typeof request>): Promise<Answer> {
  return (await (await request(...call)).json()) as Answer;
}

/** A browser cannot set a WebSocket's headers, so the token travels as a subprotocol. */
export function openSocket(path: string, query?: Query): WebSocket {
  const url = apiUrl(path, query);
  url.protocol = url.protocol === "https:" ? "wss:" : "ws:";
  const token = btoa(utf8Bytes(session.value.token ?? ""));
  return new WebSocket(url, [
    "shoal",
    `shoal.token.${token.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`,
  ]);
}

function apiUrl(path: string, query: Query = {}): URL {
  const url = new URL(`${serverUrl()}/api/v1${path}`);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url;
}

/** One character for each byte, which is what headers and `btoa` take. */
function utf8Bytes(text: string): string {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
