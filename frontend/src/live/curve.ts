// A metric over steps, in a bounded number of points however long the run is.

export const MOST_POINTS = 400;

export interface Points {
  steps: readonly number[];
  values: readonly number[];
}

/** Each point is the mean over the steps since the point before. A curve never changes: its methods give a new one. */
export class Curve implements Points {
  static readonly EMPTY = new Curve([], [], 1);

  private constructor(
    readonly steps: readonly number[],
    readonly values: readonly number[],
    /** Points in the same multiple of this many steps are merged, which keeps the resolution even along the curve. */
    private readonly stride: number,
  ) {}

  get lastStep(): number {
    return this.steps.at(-1) ?? 0;
  }

  /** Skips the steps that it has already, because the stream starts a little before the loaded history ends. */
  with(points: Iterable<readonly [step: number, value: number]>): Curve {
    let curve = { steps: [...this.steps], values: [...this.values], stride: this.stride };
    for (const [step, value] of points) {
      if (step <= (curve.steps.at(-1) ?? -1)) continue;
      append(curve, step, value);
      while (curve.steps.length > MOST_POINTS) curve = coarser(curve);
    }
    return new Curve(curve.steps, curve.values, curve.stride);
  }

  /** Drops the points after `step`. */
  upTo(step: number): Curve {
    const kept = this.steps.findLastIndex((own) => own <= step) + 1;
    return new Curve(this.steps.slice(0, kept), this.values.slice(0, kept), this.stride);
  }
}

interface Draft {
  steps: number[];
  values: number[];
  stride: number;
}

function append({ steps, values, stride }: Draft, step: number, value: number): void {
  const [lastStep, lastValue] = [steps.at(-1), values.at(-1)];
  if (lastStep === undefined || lastValue === undefined || Math.ceil(lastStep / stride) !== Math.ceil(step / stride)) {
    steps.push(step);
    values.push(value);
    return;
  }
  const share = (step - lastStep) / (step - (steps.at(-2) ?? 0));
  steps[steps.length - 1] = step;
  values[values.length - 1] = lastValue + (value - lastValue) * share;
}

function coarser({ steps, values, stride }: Draft): Draft {
  const draft: Draft = { steps: [], values: [], stride: stride * 2 };
  steps.forEach((step, index) => append(draft, step, values[index] ?? NaN));
  return draft;
}
