// Makes authenticated HTTP requests and opens WebSockets, at URLs relative to the page.
import { currentToken, handleRejectedToken } from "./session";
import type { Problem } from "./types";

const RESPONSE_TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 30 * 60_000;
/** How long a download's object URL stays valid. A browser reads the blob some time after the click. */
const SAVE_GRACE_MS = 60_000;
/** The code with which the server closes a socket whose token has expired or was revoked. */
const POLICY_VIOLATION = 1008;

export type Query = Record<string, string | number | boolean | undefined>;

/** An error response from the server. The message is the `detail` of its problem document. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    detail: string,
    /** The key of the request that caused the error. */
    readonly field: string | null = null,
    /** The columns of an uploaded table, if choosing another of them as the target might fix the error. */
    readonly columns: readonly string[] | null = null,
  ) {
    super(detail);
  }
}

/** Thrown when the browser cannot read a file that it was asked to send. */
class UnreadableFileError extends Error {
  constructor({ name }: File) {
    super(`${name} cannot be read. If it has changed since you chose it, choose it again. Send a folder as a zip.`);
  }
}

/** Returns the server's URL as this browser reaches it, with any path prefix and no trailing slash. */
export function serverUrl(): string {
  return new URL(".", location.href).href.slice(0, -1);
}

/** Returns a message for the user that says why a request failed. */
export function describeError(error: unknown): string {
  const isExplained = error instanceof ApiError || error instanceof UnreadableFileError;
  return isExplained ? error.message : "The server did not answer. Check that it is running.";
}

interface RequestOptions {
  query?: Query;
  body?: unknown;
  headers?: Record<string, string>;
  timeoutMs?: number;
  /** A token to send in place of the one in use. */
  token?: string;
}

/** Sends a request to the API, with `body` as JSON. Throws an `ApiError` unless the status is a success. */
export async function request(
  method: string,
  path: string,
  { query, body, headers: extraHeaders, timeoutMs = RESPONSE_TIMEOUT_MS, token = requireToken() }: RequestOptions = {},
): Promise<Response> {
  const headers = new Headers({ ...extraHeaders, Authorization: bearer(token) });
  if (body !== undefined) headers.set("Content-Type", "application/json");
  const response = await fetch(apiUrl(path, query), {
    method,
    headers,
    body: body === undefined ? null : JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  });
  return checkResponse(response, token);
}

interface UploadOptions {
  query?: Query;
  headers?: Record<string, string>;
  /** Receives the fraction of the body that has been sent, from 0 to 1. */
  onProgress?: (fraction: number) => void;
  signal?: AbortSignal;
}

/** Posts a form. It uses XHR, because `fetch` does not report upload progress. */
export async function upload(
  path: string,
  form: FormData,
  { query, headers, onProgress, signal }: UploadOptions = {},
): Promise<Response> {
  signal?.throwIfAborted();
  const token = requireToken();
  const xhr = new XMLHttpRequest();
  xhr.open("POST", apiUrl(path, query));
  xhr.responseType = "blob";
  for (const [name, value] of Object.entries({ ...headers, Authorization: bearer(token) })) {
    xhr.setRequestHeader(name, value);
  }
  xhr.upload.onprogress = ({ loaded, total }) => onProgress?.(total ? loaded / total : 0);
  signal?.addEventListener("abort", () => xhr.abort());
  await new Promise((resolve, reject) => {
    xhr.onload = resolve;
    xhr.onerror = () => void explainFailedUpload(form).then(reject);
    xhr.onabort = () => reject(new DOMException("the upload was cancelled", "AbortError"));
    xhr.send(form);
  });
  const responseHeaders = Array.from(
    xhr.getAllResponseHeaders().matchAll(/^([^:\r\n]+): (.*)$/gm),
    ([, name = "", value = ""]): [string, string] => [name, value],
  );
  return checkResponse(new Response(xhr.response as Blob, { status: xhr.status, headers: responseHeaders }), token);
}

/** A browser reports a file that it cannot read as a network error, so the form's files are tried one by one. */
async function explainFailedUpload(form: FormData): Promise<Error> {
  for (const value of form.values()) {
    if (typeof value === "string") continue;
    try {
      const reader = value.stream().getReader();
      await reader.read();
      await reader.cancel();
    } catch {
      return new UnreadableFileError(value);
    }
  }
  return new Error("the upload failed");
}

/** Fetches a file to pass to `saveFile`. A plain link would need the token in its URL. */
export async function fetchFile(path: string, query?: Query): Promise<Blob> {
  return (await request("GET", path, { query, timeoutMs: DOWNLOAD_TIMEOUT_MS })).blob();
}

/** Makes the browser save a blob as a download. */
export function saveFile(content: Blob, fileName: string): void {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_GRACE_MS);
}

function requireToken(): string {
  const token = currentToken();
  if (token === null) throw new ApiError(401, "You are signed out.");
  return token;
}

async function checkResponse(response: Response, token: string): Promise<Response> {
  if (response.ok) return response;
  if (response.status === 401) handleRejectedToken(token);
  // A proxy in front of the server may respond with something other than a problem document.
  const problem = (await response.json().catch(() => null)) as Partial<Problem> | null;
  const detail = problem?.detail ?? `The server answered with status ${response.status}.`;
  throw new ApiError(response.status, detail, problem?.field, problem?.columns);
}

function bearer(token: string): string {
  return `Bearer ${utf8Bytes(token)}`;
}

/** Calls `request`, and parses the response as JSON. */
export async function requestJson<Result>(...call: Parameters<typeof request>): Promise<Result> {
  return (await (await request(...call)).json()) as Result;
}

/** Resolves to null if the request fails with a 404. */
export function nullIfNotFound<Result>(pending: Promise<Result>): Promise<Result | null> {
  return pending.catch((error: unknown) => {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  });
}

/** Opens a WebSocket. A browser cannot set its headers, so the token is sent as a subprotocol. */
export function openSocket(path: string, query?: Query): WebSocket {
  const url = apiUrl(path, query);
  url.protocol = url.protocol === "https:" ? "wss:" : "ws:";
  const token = requireToken();
  const encoded = btoa(utf8Bytes(token)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, ["shoal", `shoal.token.${encoded}`]);
  socket.addEventListener("close", ({ code }) => {
    if (code === POLICY_VIOLATION) handleRejectedToken(token);
  });
  return socket;
}

function apiUrl(path: string, query: Query = {}): URL {
  const url = new URL(`${serverUrl()}/api/v1${path}`);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url;
}

/** Encodes text as UTF-8 with one character for each byte, which is the form that headers and `btoa` take. */
function utf8Bytes(text: string): string {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
