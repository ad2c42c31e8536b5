// Works out how a pool of slots is named and drawn, and which colour each run has.
import type { SlotPool } from "../../api/types";
import * as format from "../../format";

/** A larger pool is drawn as a bar. */
const MAX_GRID_SLOTS = 128;

export function poolTitle({ name, unit, device }: SlotPool): string {
  if (unit === "threads") return "The server’s threads";
  if (unit === "bytes") return "The server’s memory";
  return device ? `Lent ${device.toUpperCase()} workers` : `Workers from ${name}`;
}

export function formatAmount({ unit }: SlotPool, amount: number): string {
  return unit === "bytes" ? format.bytes(amount) : format.plural(amount, unit === "threads" ? "thread" : "worker");
}

export const heldAmount = ({ holders }: SlotPool) => holders.reduce((sum, { amount }) => sum + amount, 0);

/** Runs can hold more than the capacity for a moment, such as when a lent machine has just left. */
export const freeAmount = (pool: SlotPool) => Math.max(0, pool.capacity - heldAmount(pool));

export function describeFree(pool: SlotPool): string {
  const free = pool.unit === "bytes" ? format.bytes(freeAmount(pool)) : format.count(freeAmount(pool));
  return `${free} of ${formatAmount(pool, pool.capacity)} free`;
}

/** Returns the run that has each slot, or null for a free slot. Returns null for a pool that is drawn as a bar. */
export function gridSlots(pool: SlotPool): (string | null)[] | null {
  if (pool.unit === "bytes" || pool.capacity > MAX_GRID_SLOTS) return null;
  const held = pool.holders.flatMap(({ run, amount }) => Array<string | null>(amount).fill(run));
  return [...held, ...Array<null>(freeAmount(pool)).fill(null)];
}

/** Numbers the runs' colours from 1. A run keeps its colour while the queue changes, and a new run takes a free one. */
export function assignColours(runs: readonly string[], previous?: ReadonlyMap<string, number>): Map<string, number> {
  const present = new Set(runs);
  const colours = new Map([...(previous ?? [])].filter(([run]) => present.has(run)));
  const taken = new Set(colours.values());
  let next = 1;
  for (const run of runs) {
    if (colours.has(run)) continue;
    while (taken.has(next)) next++;
    colours.set(run, next++);
  }
  return colours;
}
