// Tests that a command to copy is safe in a shell.
import { expect, test } from "@playwright/test";
import { lendCommand } from "../../src/shell";

test("the command that lends a machine quotes an address only if a shell would change it", () => {
  expect(lendCommand("http://host:7420", "token.1f")).toBe("SHOAL_TOKEN=token.1f shoal worker --join http://host:7420");
  expect(lendCommand("http://[::1]/it's", "T")).toBe(`SHOAL_TOKEN=T shoal worker --join 'http://[::1]/it'\\''s'`);
});
