// Provides a fixture that runs a command from the page as a shell on another machine would, with no token but the one
// in the command.
import { type ChildProcess, spawn } from "node:child_process";
import { delimiter, dirname } from "node:path";
import { BINARY, test as base, testCacheDir } from "./server";

export const test = base.extend<{ runInShell: (command: string) => void }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  runInShell: async ({}, provide) => {
    const children: ChildProcess[] = [];
    const env = { PATH: `${dirname(BINARY)}${delimiter}${process.env.PATH ?? ""}`, XDG_CACHE_HOME: testCacheDir() };
    await provide((command) => children.push(spawn("sh", ["-c", `exec env ${command}`], { env, stdio: "ignore" })));
    for (const child of children) child.kill("SIGKILL");
  },
});
