// Smooths a line, and leaves its extremes as they are.
import type { CurvePoints } from "../live/curve";

/** Applies a bias-corrected exponential moving average, whose decay is `weight`. */
export function smoothed(points: CurvePoints, weight: number): CurvePoints {
  if (weight === 0) return points;
  let sum = 0;
  let total = 0;
  const values = points.values.map((value) => {
    sum = sum * weight + value;
    total = total * weight + 1;
    return sum / total;
  });
  const { steps, lows, highs } = points;
  return { steps, values, lows, highs };
}
