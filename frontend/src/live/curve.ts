// A metric over steps, in a bounded number of points however long the run is.

export const MOST_POINTS = 400;

/** Each point stands for the steps since the point before: their mean, and their extremes. */
export interface Points {
  steps: readonly number[];
  values: readonly number[];
  lows: readonly number[];
  highs: readonly number[];
}

export type Point = readonly [step: number, mean: number, low?: number, high?: number];

interface Draft {
  steps: number[];
  values: number[];
  lows: number[];
  highs: number[];
  /** Points in the same multiple of this many steps are merged, which keeps the resolution even along the curve. */
  stride: number;
}

/** A curve never changes: its methods give a new one. */
export class Curve implements Points {
  static readonly EMPTY = Curve.holding(MOST_POINTS);

  readonly steps: readonly number[];
  readonly values: readonly number[];
  readonly lows: readonly number[];
  readonly highs: readonly number[];
  readonly #stride: number;
  readonly #most: number;

  private constructor(draft: Draft, most: number) {
    this.steps = draft.steps;
    this.values = draft.values;
    this.lows = draft.lows;
    this.highs = draft.highs;
    this.#stride = draft.stride;
    this.#most = most;
  }

  /** An empty curve that will keep up to `most` points. */
  static holding(most: number): Curve {
    return new Curve(blank(1), most);
  }

  get lastStep(): number {
    return this.steps.at(-1) ?? 0;
  }

  /** Skips the steps that it has already, because the stream starts a little before the loaded history ends. */
  with(points: Iterable<Point>): Curve {
    let draft = this.#slice(this.steps.length);
    for (const point of points) {
      if (point[0] <= (draft.steps.at(-1) ?? -1)) continue;
      append(draft, point);
      while (draft.steps.length > this.#most) draft = coarser(draft);
    }
    return new Curve(draft, this.#most);
  }

  /** Drops the points after `step`. */
  upTo(step: number): Curve {
    return new Curve(this.#slice(this.steps.findLastIndex((own) => own <= step) + 1), this.#most);
  }

  #slice(length: number): Draft {
    const cut = (column: readonly number[]) => column.slice(0, length);
    const { steps, values, lows, highs } = this;
    return { steps: cut(steps), values: cut(values), lows: cut(lows), highs: cut(highs), stride: this.#stride };
  }
}

export function pointsOf({ steps, values, lows, highs }: Points): Point[] {
  return steps.map((step, index) => [step, values[index] ?? NaN, lows[index], highs[index]]);
}

function blank(stride: number): Draft {
  return { steps: [], values: [], lows: [], highs: [], stride };
}

function append({ steps, values, lows, highs, stride }: Draft, [step, mean, low = mean, high = mean]: Point): void {
  const last = steps.length - 1;
  const [lastStep, lastMean] = [steps[last], values[last]];
  if (lastStep === undefined || lastMean === undefined || Math.ceil(lastStep / stride) !== Math.ceil(step / stride)) {
    steps.push(step);
    values.push(mean);
    lows.push(low);
    highs.push(high);
    return;
  }
  const share = (step - lastStep) / (step - (steps[last - 1] ?? 0));
  steps[last] = step;
  values[last] = lastMean + (mean - lastMean) * share;
  lows[last] = Math.min(low, lows[last] ?? low);
  highs[last] = Math.max(high, highs[last] ?? high);
}

function coarser(fine: Draft): Draft {
  const draft = blank(fine.stride * 2);
  for (const point of pointsOf(fine)) append(draft, point);
  return draft;
}
