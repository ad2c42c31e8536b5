// Chooses a scatter plot's ticks, and formats numbers with the digits that tell them from their neighbours.

/** A double has no more significant digits than this. */
const MAX_DIGITS = 15;

/** Formats a value with enough digits to show a difference of `resolution`. */
export function formatWithin(value: number, resolution: number): string {
  if (value === 0) return "0";
  const size = Math.abs(value);
  const needed = Math.floor(Math.log10(size)) - Math.floor(Math.log10(resolution)) + 1;
  const isExtreme = size < 1e-4 || size >= 1e15;
  const wholeDigits = isExtreme ? 1 : Math.floor(Math.log10(size)) + 1;
  const maximumSignificantDigits = Math.min(Math.max(needed, wholeDigits, 1), MAX_DIGITS);
  const notation = isExtreme ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits, notation }).toLowerCase();
}

/** Returns about five round values between two others, with their labels. */
export function scatterTicks(low: number, high: number): { ticks: number[]; labels: string[] } {
  const roughGap = (high - low) / 6;
  const power = 10 ** Math.floor(Math.log10(roughGap));
  const gap = power * ([1, 2, 5].find((digit) => digit * power >= roughGap) ?? 10);
  const first = Math.ceil(low / gap);
  const ticks = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
  return { ticks, labels: ticks.map((tick) => formatWithin(tick, gap / 10)) };
}
