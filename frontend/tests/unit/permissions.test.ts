// Tests that the dashboard's rules for each role are the server's.
import { expect, test } from "@playwright/test";
import { allowedPriority, canChange, canCreate, highestPriority, replacesSignIn } from "../../src/permissions";

const admin = { access: "full", name: "root" } as const;
const member = { access: "member", name: "ada" } as const;
const viewer = { access: "read", name: "ada" } as const;
const share = { access: "share" } as const;
const everyone = [admin, member, viewer, share, null];

test("admins and members create, and a member changes only what is theirs", () => {
  expect(everyone.filter(canCreate)).toEqual([admin, member]);
  expect(everyone.filter((caller) => canChange(caller, { owner: "ada" }))).toEqual([admin, member]);
  expect(everyone.filter((caller) => canChange(caller, { owner: "Ada" }))).toEqual([admin]);
});

test("a member raises a priority up to 0, and may keep or lower one that an admin has raised", () => {
  expect([-3, 0, 5].map((current) => highestPriority(member, current))).toEqual([0, 0, 5]);
  expect(highestPriority(admin, 0)).toBeUndefined();
  expect([-3, 5].map((wanted) => allowedPriority(member, wanted))).toEqual([-3, 0]);
  expect(allowedPriority(admin, 5)).toBe(5);
});

test("a link replaces a sign-in only if it can write and allows no less", () => {
  expect(everyone.filter((link) => replacesSignIn(link, admin))).toEqual([admin]);
  expect(everyone.filter((link) => replacesSignIn(link, member))).toEqual([admin, member]);
  expect(everyone.filter((link) => replacesSignIn(link, viewer))).toEqual([admin, member]);
});
