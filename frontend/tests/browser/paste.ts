// Runs a command that the page shows as a shell on another machine would: with no token but the one in the command.
import { type ChildProcess, spawn } from "node:child_process";
import { dirname, delimiter, join } from "node:path";
import { test as base } from "./server";

const FOLDER = dirname(process.env.SHOAL_BIN ?? join(import.meta.dirname, "../../../target/debug/shoal"));

export const test = base.extend<{ paste: (command: string) => void }>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  paste: async ({}, provide) => {
    const children: ChildProcess[] = [];
    const env = { PATH: `${FOLDER}${delimiter}${process.env.PATH ?? ""}` };
    await provide((command) => children.push(spawn("sh", ["-c", `exec env ${command}`], { env, stdio: "ignore" })));
    for (const child of children) child.kill("SIGKILL");
  },
});
