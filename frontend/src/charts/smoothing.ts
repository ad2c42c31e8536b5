// Smooths a line, and leaves its extremes as they are.
import type { Points } from "../live/curve";

/** An exponential moving average that keeps `weight` of its past, corrected so that it does not start from zero. */
export function smoothed(points: Points, weight: number): Points {
  if (weight === 0) return points;
  let [sum, total] = [0, 0];
  const values = points.values.map((value) => {
    sum = sum * weight + value;
    total = total * weight + 1;
    return sum / total;
  });
  const { steps, lows, highs } = points;
  return { steps, values, lows, highs };
}
