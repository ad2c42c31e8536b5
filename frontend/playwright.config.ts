// Runs the unit tests, and the browser tests against a real server in the machine's own Chromium.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

function findChromium(): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    folders.map((folder) => join(folder, name)),
  );
  const found = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (found === undefined) throw new Error("The browser tests need Chromium: put it on the PATH, or set CHROMIUM.");
  return found;
}

export default defineConfig({
  // The deadlines are for a busy machine. No test waits for one when it passes.
  timeout: 180_000,
  expect: { timeout: 60_000 },
  // Each test has its own browser context, server, port and folders, so any two can run at once.
  workers: 2,
  fullyParallel: true,
  reporter: "list",
  forbidOnly: true,
  projects: [
    { name: "unit", testDir: "tests/unit" },
    {
      name: "browser",
      testDir: "tests/browser",
      use: {
        viewport: { width: 1440, height: 1000 },
        screenshot: "only-on-failure",
        launchOptions: { executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] },
      },
    },
  ],
});
