// Provides a real Shoal server for each test. Each has its own port and state folder, so tests can run in parallel.
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test as base, expect, type Page } from "@playwright/test";
import type { NewToken, Run, Spec, TokenRole } from "../../src/api/types";

/** The path of the `shoal` binary under test. */
export const BINARY = process.env.SHOAL_BIN ?? join(import.meta.dirname, "../../../target/debug/shoal");

/** This deadline is shorter than a test's, so that a server that hangs is still stopped. */
const START_DEADLINE_MS = 60_000;

/** The server's token. It needs escaping in a link, and its base64 needs the URL-safe alphabet. */
export const TOKEN = "test+token/&=~~~???>>>";

/** Returns the running test's own cache folder. Workers that join by hand would otherwise all share the user's. */
export const testCacheDir = () => base.info().outputPath("cache");

export class TestServer {
  /** The URL that the server printed, which has no token when `SHOAL_TOKEN` is set. */
  #printedUrl: URL | undefined;
  #process: ChildProcess | undefined;
  readonly #commands: ChildProcess[] = [];

  constructor(private readonly stateDir: string) {}

  get origin(): string {
    return this.#printedUrl?.origin ?? "";
  }

  /** The link to the page that the server printed, with the token added. */
  get link(): string {
    const page = this.#printedUrl?.hash.split("?")[0];
    return `${this.origin}/${page?.startsWith("#/") ? `${page}?` : "#"}token=${encodeURIComponent(TOKEN)}`;
  }

  /** Starts the server on a free port. A restart reuses the port of the first start. */
  async start(command: "serve" | "demo" = "serve", options: readonly string[] = []): Promise<void> {
    const listen = this.#printedUrl?.host ?? "127.0.0.1:0";
    const child = spawn(BINARY, [command, "--listen", listen, "--state-dir", this.stateDir, ...options], {
      env: { ...process.env, SHOAL_TOKEN: TOKEN },
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.#process = child;
    let log = "";
    child.stderr.on("data", (chunk: Buffer) => (log += chunk.toString()));
    this.#printedUrl = await new Promise((resolve, reject) => {
      setTimeout(() => reject(new Error(`shoal ${command} printed no link:\n${log}`)), START_DEADLINE_MS).unref();
      child.on("error", reject);
      child.on("close", (status) => reject(new Error(`shoal ${command} ended with status ${String(status)}:\n${log}`)));
      createInterface(child.stdout).on("line", (line) => {
        const link = /http:\/\/\S+/.exec(line)?.[0];
        if (link) resolve(new URL(link));
      });
    });
  }

  /** Restarts the server on one of the state folders in `tests/stored`. */
  async restore(name: string): Promise<void> {
    await this.stop();
    await rm(this.stateDir, { recursive: true });
    await mkdir(this.stateDir);
    const archive = join(import.meta.dirname, `../../../tests/stored/${name}.tar.xz`);
    execFileSync("tar", ["-xf", archive, "-C", this.stateDir, "--strip-components=1", "state"]);
    await this.start();
  }

  /** Restarts the server with this text as its configuration file. */
  async configure(toml: string): Promise<void> {
    await this.stop();
    const file = join(this.stateDir, "test-config.toml");
    await writeFile(file, toml);
    await this.start("serve", ["--config", file]);
  }

  /** Runs a `shoal` command as a user would. `stop` kills it. */
  runCommand(command: string): void {
    const env = { ...process.env, SHOAL_TOKEN: TOKEN, XDG_CACHE_HOME: testCacheDir() };
    this.#commands.push(spawn(BINARY, command.split(" ").slice(1), { env, stdio: "ignore" }));
  }

  async stop(): Promise<void> {
    await terminate(this.#process, "SIGTERM");
    await Promise.all(this.#commands.splice(0).map((child) => terminate(child, "SIGKILL")));
  }

  /** Sends the server a signal, to freeze it, thaw it or crash it. */
  signal(signal: "SIGSTOP" | "SIGCONT" | "SIGKILL"): void {
    this.#process?.kill(signal);
  }

  async call<Result>(method: string, path: string, body?: FormData | object | string, token = TOKEN): Promise<Result> {
    const isForm = body instanceof FormData;
    const response = await fetch(`${this.origin}/api/v1${path}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, ...(isForm ? {} : { "Content-Type": "application/json" }) },
      body: isForm || typeof body === "string" ? body : JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
    return (response.status === 204 ? undefined : await response.json()) as Result;
  }

  async list<Item>(path: string): Promise<Item[]> {
    return (await this.call<{ items: Item[] }>("GET", path)).items;
  }

  /** Uploads a small data set with two classes, and returns its id. */
  async uploadPoints(token = TOKEN): Promise<string> {
    const rows = Array.from({ length: 256 }, (_, row) => `${(row % 2) + Math.sin(row)},${Math.cos(row)},${row % 2}`);
    const form = new FormData();
    form.set("file", new Blob([["x,y,class", ...rows].join("\n")]), "points.csv");
    return (await this.call<{ id: string }>("POST", "/datasets", form, token)).id;
  }

  /** Starts a run. By default it has two workers, is paced, and is far too long to end during a test. */
  async createRun(spec: Partial<Spec> = {}, token = TOKEN): Promise<Run> {
    const id = await this.uploadPoints(token);
    const defaults = {
      dataset: id,
      validation: { dataset: id },
      model: { type: "mlp", hidden: [8] },
      batch_size: 32,
      workers: { count: 2 },
      epochs: 100_000,
      max_steps_per_second: 20,
    };
    return this.call<Run>("POST", "/runs", { ...defaults, ...spec }, token);
  }

  /** Trains a tiny validated model to its end. */
  async runToCompletion(spec: Partial<Spec> = {}): Promise<Run> {
    const dataset = spec.dataset ?? (await this.uploadPoints());
    const tiny = { dataset, model: { type: "linear" }, epochs: 3, validation: { fraction: 0.25 } };
    const { id } = await this.call<Run>("POST", "/runs", { ...tiny, ...spec });
    return this.call<Run>("GET", `/runs/${id}?wait=60`);
  }

  createToken(name: string, role: TokenRole): Promise<NewToken> {
    return this.call<NewToken>("POST", "/tokens", { name, role });
  }

  linkTo({ id }: Pick<Run, "id">): string {
    return this.linkToPage(`/runs/${id}`);
  }

  linkToPage(path: string, token = TOKEN): string {
    return `${this.origin}/#${path}${path.includes("?") ? "&" : "?"}token=${encodeURIComponent(token)}`;
  }
}

async function terminate(child: ChildProcess | undefined, signal: NodeJS.Signals): Promise<void> {
  if (child?.exitCode === null && child.signalCode === null && child.kill(signal)) await once(child, "exit");
}

/** Opens another tab of the same browser, which shares its storage. */
export async function openTab(page: Page, address: string): Promise<Page> {
  const tab = await page.context().newPage();
  await tab.goto(address);
  return tab;
}

/**
 * Records what no page may do in any test: contact another host, put a token in a URL, or violate its content security
 * policy.
 */
async function watchForViolations(page: Page, server: TestServer): Promise<string[]> {
  const violations: string[] = [];
  const check = (address: string) => {
    const { protocol, host, pathname, searchParams } = new URL(address);
    if (protocol === "blob:" || protocol === "data:") return;
    // The port may differ, because a test may reach the server through a proxy.
    const isLocal = host.split(":")[0] === new URL(server.origin).hostname;
    // The audit log's filter is called `token`, and must hold a name and not a secret.
    const name = pathname.endsWith("/api/v1/audit") ? searchParams.get("token") : null;
    if (name !== null && !/[0-9a-f]{32}/.test(name) && name !== TOKEN) searchParams.delete("token");
    if (!isLocal || /token/i.test(searchParams.toString())) violations.push(address);
  };
  page.on("request", (request) => check(request.url()));
  page.on("websocket", (socket) => check(socket.url()));
  await page.exposeFunction("reportViolation", (what: string) => violations.push(what));
  await page.addInitScript(() => {
    const { reportViolation } = globalThis as unknown as { reportViolation: (what: string) => void };
    addEventListener("securitypolicyviolation", (event) =>
      reportViolation(`${event.violatedDirective}: ${event.blockedURI}`),
    );
  });
  return violations;
}

export const test = base.extend<{ command: "serve" | "demo"; server: TestServer }>({
  command: ["serve", { option: true }],
  server: async ({ command, page }, provide) => {
    const stateDir = await mkdtemp(join(tmpdir(), "shoal-dashboard-"));
    const server = new TestServer(stateDir);
    const uncaught: Error[] = [];
    page.on("pageerror", (error) => uncaught.push(error));
    const violations = await watchForViolations(page, server);
    try {
      await server.start(command);
      await provide(server);
    } finally {
      await server.stop();
      await rm(stateDir, { recursive: true, force: true });
    }
    expect(uncaught).toEqual([]);
    expect(violations).toEqual([]);
  },
});
