// Stores a metric over steps in a bounded number of points, however long the run is.

export const MAX_POINTS = 400;

/** The columns of a curve. Each point holds the mean and the extremes of the steps since the previous point. */
export interface CurvePoints {
  steps: readonly number[];
  values: readonly number[];
  lows: readonly number[];
  highs: readonly number[];
}

export type CurvePoint = readonly [step: number, mean: number, low?: number, high?: number];

interface CurveBuffer {
  steps: number[];
  values: number[];
  lows: number[];
  highs: number[];
  /** Points in the same multiple of this many steps are merged, which keeps the resolution even along the curve. */
  stride: number;
}

/** A downsampled metric. A curve is immutable, so its methods return a new one. */
export class Curve implements CurvePoints {
  static readonly EMPTY = Curve.withCapacity(MAX_POINTS);

  readonly steps: readonly number[];
  readonly values: readonly number[];
  readonly lows: readonly number[];
  readonly highs: readonly number[];
  readonly #stride: number;
  readonly #capacity: number;

  private constructor(buffer: CurveBuffer, capacity: number) {
    this.steps = buffer.steps;
    this.values = buffer.values;
    this.lows = buffer.lows;
    this.highs = buffer.highs;
    this.#stride = buffer.stride;
    this.#capacity = capacity;
  }

  /** Returns an empty curve that keeps up to `capacity` points. */
  static withCapacity(capacity: number): Curve {
    return new Curve(emptyBuffer(1), capacity);
  }

  get lastStep(): number {
    return this.steps.at(-1) ?? 0;
  }

  /**
   * Appends points. Steps that the curve already has are skipped, because the stream starts a little before the loaded
   * history ends.
   */
  with(points: Iterable<CurvePoint>): Curve {
    let buffer = this.#slice(this.steps.length);
    for (const point of points) {
      if (point[0] <= (buffer.steps.at(-1) ?? -1)) continue;
      append(buffer, point);
      while (buffer.steps.length > this.#capacity) buffer = halveResolution(buffer);
    }
    return new Curve(buffer, this.#capacity);
  }

  /** Drops the points after `step`. */
  upTo(step: number): Curve {
    return new Curve(this.#slice(this.steps.findLastIndex((pointStep) => pointStep <= step) + 1), this.#capacity);
  }

  #slice(length: number): CurveBuffer {
    const truncate = (column: readonly number[]) => column.slice(0, length);
    const { steps, values, lows, highs } = this;
    return {
      steps: truncate(steps),
      values: truncate(values),
      lows: truncate(lows),
      highs: truncate(highs),
      stride: this.#stride,
    };
  }
}

export function toPointList({ steps, values, lows, highs }: CurvePoints): CurvePoint[] {
  return steps.map((step, index) => [step, values[index] ?? NaN, lows[index], highs[index]]);
}

function emptyBuffer(stride: number): CurveBuffer {
  return { steps: [], values: [], lows: [], highs: [], stride };
}

function append(
  { steps, values, lows, highs, stride }: CurveBuffer,
  [step, mean, low = mean, high = mean]: CurvePoint,
): void {
  const last = steps.length - 1;
  const lastStep = steps[last];
  const lastMean = values[last];
  if (lastStep === undefined || lastMean === undefined || Math.ceil(lastStep / stride) !== Math.ceil(step / stride)) {
    steps.push(step);
    values.push(mean);
    lows.push(low);
    highs.push(high);
    return;
  }
  const weight = (step - lastStep) / (step - (steps[last - 1] ?? 0));
  steps[last] = step;
  values[last] = lastMean + (mean - lastMean) * weight;
  lows[last] = Math.min(low, lows[last] ?? low);
  highs[last] = Math.max(high, highs[last] ?? high);
}

function halveResolution(fine: CurveBuffer): CurveBuffer {
  const buffer = emptyBuffer(fine.stride * 2);
  for (const point of toPointList(fine)) append(buffer, point);
  return buffer;
}
