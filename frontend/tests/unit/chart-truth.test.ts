// Tests, on made-up histories with folding, gaps and rewinds, that a chart draws and reads out only what is stored.
import { expect, test } from "@playwright/test";
import type { Series, StepRange, StepSpan } from "../../src/api/run-routes";
import { buildLine, coordinates, describeSource, isPoint, readingAt, unbrokenParts } from "../../src/charts/line";
import { SeriesLoader } from "../../src/live/series-loader";

const FOLD = 16;
const POINTS = 12;

/** Returns a seeded generator of whole numbers below a limit. */
function seeded(seed: number): (limit: number) => number {
  let state = seed;
  return (limit) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}

const summarise = (values: number[]) => ({
  min: Math.min(...values),
  mean: values.reduce((sum, value) => sum + value, 0) / values.length,
  max: Math.max(...values),
});

/** One metric's history, which answers as the server's `series` does. */
class StoredHistory {
  values: { step: number; value: number }[] = [];
  lastStep = 0;
  foldedStep = 0;
  revision = 0;

  within({ first_step, step }: StepSpan): number[] {
    return this.values.filter((one) => one.step >= first_step && one.step <= step).map(({ value }) => value);
  }

  series({ from, to }: StepRange): Series {
    const width = Math.ceil((to - from + 1) / POINTS);
    const buckets = new Map<number, number[]>();
    const gaps: StepSpan[] = [];
    for (const { step, value } of this.values) {
      // Folded steps come only as a whole block, which may reach outside the range.
      const end = step <= this.foldedStep ? Math.ceil(step / FOLD) * FOLD : step;
      const start = step <= this.foldedStep ? end - FOLD + 1 : step;
      if (end < from || start > to) continue;
      const index = Math.floor((Math.min(end, to) - from) / width);
      if (Number.isFinite(value)) buckets.set(index, [...(buckets.get(index) ?? []), start, end]);
      else gaps.push({ first_step: start, step: end });
    }
    const items = Array.from(buckets.values(), (steps) => {
      const span = { first_step: Math.min(...steps), step: Math.max(...steps) };
      return { ...span, time: "", ...summarise(this.within(span).filter(Number.isFinite)) };
    });
    return { items, gaps };
  }
}

/** Returns what is untrue in the line that a chart would show for a series. */
function findUntruths(stored: StoredHistory, series: Series, range: StepRange, smoothing: number): string[] {
  const line = buildLine(series, range, smoothing);
  const untruths: string[] = [];
  const check = (isTrue: boolean, claim: string) => isTrue || untruths.push(claim);
  const hovered = Array.from({ length: 9 }, (_, index) => range.from + ((range.to - range.from) * index) / 8);
  const readings = [null, ...hovered].flatMap((step) => readingAt(line, step) ?? []);
  for (const shown of [...line.points, ...line.gaps, ...readings]) {
    // The steps are read back from the words, so that this checks what a person is told.
    const words = describeSource(shown);
    const [first_step = NaN, step = first_step] = words.replaceAll(",", "").match(/\d+/g)?.map(Number) ?? [];
    const values = stored.within({ first_step, step });
    check(shown.x >= Math.max(first_step, range.from) && shown.x <= Math.min(step, range.to), `placed ${words}`);
    if (!isPoint(shown)) {
      check(values.some(Number.isNaN), `a gap ${words}`);
      continue;
    }
    const { min, mean, max } = summarise(values.filter(Number.isFinite));
    check(shown.min === min && shown.mean === mean && shown.max === max, `the values ${words}`);
    check(words.startsWith("mean of") || values.length === 1, `a single value ${words}`);
    check(shown.y === mean || line.isSmoothed, `the height ${words}`);
  }
  const [xs, ys] = coordinates(line);
  const heights = new Map(line.points.map(({ x, y }) => [x, y]));
  check(
    ys.every((y, index) => y === null || y === heights.get(xs[index] ?? NaN)),
    "the vertices",
  );
  check(ys.filter((y) => y === null).length === line.gaps.length, "the breaks");
  for (const part of unbrokenParts(line)) {
    check(!line.gaps.some(({ x }) => x > (part[0]?.x ?? x) && x < (part.at(-1)?.x ?? x)), "a band across a gap");
  }
  return untruths;
}

test("every value that a chart draws or reads out is a stored one, or a summary of the steps that it names", async () => {
  let checkedPoints = 0;
  for (let seed = 1; seed <= 60; seed++) {
    const random = seeded(seed * 7_919);
    const stored = new StoredHistory();
    const every = [1, 1, 3, 10][random(4)] ?? 1;
    // An answer is computed when it is asked for, and may arrive after the history has changed.
    const answers: (() => void)[] = [];
    const loader = new SeriesLoader((asked) => {
      const series = stored.series(asked);
      return new Promise((resolve) => answers.push(() => resolve([series])));
    });
    const deliver = async () => {
      answers.shift()?.();
      await new Promise(setImmediate);
    };
    let zoom: StepRange | null = null;
    let range = { from: 0, to: 1 };
    for (let turn = 0; turn < 40; turn++) {
      const action = random(8);
      if (action < 3) {
        for (let count = random(60); count > 0; count--) {
          const step = ++stored.lastStep;
          if (step % every === 0) stored.values.push({ step, value: random(25) === 0 ? NaN : random(2_000) - 500 });
        }
      } else if (action === 3) {
        stored.lastStep = stored.foldedStep + random(stored.lastStep - stored.foldedStep + 1);
        stored.values = stored.values.filter(({ step }) => step <= stored.lastStep);
        stored.revision++;
      } else if (action === 4) {
        stored.foldedStep = Math.max(stored.foldedStep, Math.floor(random(stored.lastStep) / FOLD) * FOLD);
      } else if (action === 5) {
        const from = random(stored.lastStep);
        zoom = random(3) === 0 ? null : { from, to: from + 4 + random(80) };
      }
      range = zoom ?? { from: 0, to: Math.max(1, stored.lastStep) };
      loader.want({ range, revision: stored.revision, version: String(stored.lastStep) });
      if (random(2) === 0) await deliver();
      const [series] = loader.value.data ?? [];
      if (!series) continue;
      checkedPoints += series.items.length;
      const untruths = findUntruths(stored, series, range, random(4) === 0 ? 0.6 : 0);
      if (untruths.length > 0) throw new Error(`seed ${seed}, turn ${turn}: ${untruths.join("; ")}`);
    }
    while (answers.length > 0) await deliver();
    const { points } = buildLine(loader.value.data?.[0] ?? { items: [], gaps: [] }, range, 0);
    const missed = stored.values
      .filter(({ step, value }) => Number.isFinite(value) && step >= range.from && step <= range.to)
      .filter(({ step }) => !points.some((point) => point.first_step <= step && step <= point.step));
    expect(missed, `the values that seed ${seed} leaves undrawn`).toEqual([]);
  }
  expect(checkedPoints).toBeGreaterThan(5_000);
});
