// Tests how a pool of slots is drawn, and that runs keep their colours.
import { expect, test } from "@playwright/test";
import type { SlotPool } from "../../src/api/types";
import { assignColours, freeAmount, gridSlots } from "../../src/pages/queue/slots";

const pool: SlotPool = {
  name: "shared",
  unit: "workers",
  device: "cpu",
  capacity: 4,
  holders: [
    { run: "a", amount: 2 },
    { run: "b", amount: 1 },
  ],
};

test("a grid has a cell for each slot, with the free ones last", () => {
  expect(gridSlots(pool)).toEqual(["a", "a", "b", null]);
});

test("memory and very large pools have no grid", () => {
  expect(gridSlots({ ...pool, unit: "bytes" })).toBeNull();
  expect(gridSlots({ ...pool, capacity: 2 ** 32 })).toBeNull();
});

test("a pool that has shrunk below what is held shows every holder, and nothing free", () => {
  const shrunk = { ...pool, capacity: 2 };
  expect(gridSlots(shrunk)).toEqual(["a", "a", "b"]);
  expect(freeAmount(shrunk)).toBe(0);
});

test("runs keep their colours when the queue changes, and a new run takes one that is free", () => {
  const before = assignColours(["a", "b", "c"]);
  expect(Object.fromEntries(assignColours(["d", "c", "e", "a"], before))).toEqual({ a: 1, c: 3, d: 2, e: 4 });
});
