// Tests that a printed link yields its token and its page.
import { expect, test } from "@playwright/test";
import { parseRoute, splitToken, withParams } from "../../src/route";

test("both forms of link give up their token", () => {
  expect(splitToken("#token=abc")).toEqual({ token: "abc", hash: "#/" });
  expect(splitToken("#/runs/r1?token=a%26b+c%2F&view=x")).toEqual({ token: "a&b+c/", hash: "#/runs/r1?view=x" });
  expect(splitToken("#/runs/r1")).toBeNull();
  expect(splitToken("")).toBeNull();
});

test("an unknown or malformed fragment still gives a page", () => {
  expect(parseRoute("#/runs/r1?view=x")).toEqual({ page: "run", id: "r1" });
  expect(parseRoute("#/runs/%")).toEqual({ page: "run", id: "%" });
  expect(parseRoute("#/elsewhere")).toEqual({ page: "runs" });
});

test("a view's keys change without touching the page or the other keys", () => {
  expect(withParams("#/compare?runs=a,b&log=1", { log: null, x: "time" })).toBe("#/compare?runs=a,b&x=time");
  expect(withParams("", { search: "a&token=b" })).toBe("#/?search=a%26token%3Db");
  expect(withParams("#/?search=a", { search: "" })).toBe("#/");
});
