// Formats numbers and times for display.

const MISSING = "–";
const wholeFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

type OptionalNumber = number | null | undefined;

export const count = (value: OptionalNumber) => (value == null ? MISSING : wholeFormat.format(value));

export const compact = (value: OptionalNumber) => (value == null ? MISSING : compactFormat.format(value));

export const percent = (fraction: OptionalNumber, digits = 1) =>
  fraction == null ? MISSING : `${(fraction * 100).toFixed(digits)}%`;

/** Formats an accuracy. One above 1 is not a fraction, as when a script logs it in percent. */
export const accuracy = (value: OptionalNumber, digits = 1) =>
  value != null && value > 1 ? decimal(value) : percent(value, digits);

export const plural = (amount: number, noun: string) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Formats a loss or a rate, which may be of any magnitude. */
export function decimal(value: OptionalNumber): string {
  if (value == null) return MISSING;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e5)) return value.toExponential(2);
  return size < 1 ? value.toFixed(4) : size < 1e3 ? value.toPrecision(4) : value.toFixed(0);
}

const MAX_DIGITS = 15;

/** Formats one of several values that lie within `spread` of each other, with enough digits to tell them apart. */
export function precise(value: number, spread: number): string {
  const size = Math.abs(value);
  const digits = spread > 0 && size > 0 ? Math.min(MAX_DIGITS, Math.ceil(Math.log10(size / spread)) + 2) : 0;
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return value.toExponential(Math.max(2, digits - 1));
  const decimals = Math.max(0, digits - Math.floor(Math.log10(size)) - 1);
  if (size >= 1e5) return value.toLocaleString("en", { maximumFractionDigits: decimals });
  const usual = decimal(value);
  return size > 0 && decimals > (usual.split(".")[1]?.length ?? 0) ? value.toFixed(decimals) : usual;
}

/** Labels an axis's ticks, with as many digits as it takes for each label to be its tick's value. */
export function ticks(values: readonly number[]): string[] {
  const gap = Math.min(...values.slice(1).map((value, index) => Math.abs(value - (values[index] ?? 0))));
  const isExact = (value: number, digits: number) =>
    Math.abs(Number(value.toPrecision(digits)) - value) <= Math.min(gap, Math.abs(value)) / 100;
  let digits = 3;
  while (digits < MAX_DIGITS && !values.every((value) => isExact(value, digits))) digits++;
  return values.map((value) => {
    const size = Math.abs(value);
    if (size === 0) return "0";
    if (size < 1e-3 || size >= 1e15) return Number(value.toPrecision(digits)).toExponential();
    const notation = digits > 4 ? "standard" : "compact";
    return value.toLocaleString("en", { notation, maximumSignificantDigits: digits });
  });
}

export function bytes(size: number): string {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let power = 0;
  while (size / 1000 ** power >= 999.5 && power < units.length - 1) power++;
  return `${Number((size / 1000 ** power).toPrecision(3))} ${units[power] ?? ""}`;
}

export function bitRate(bitsPerSecond: OptionalNumber): string {
  if (bitsPerSecond == null) return MISSING;
  const [amount, unit] = bitsPerSecond < 999.5e6 ? [bitsPerSecond / 1e6, "Mbit/s"] : [bitsPerSecond / 1e9, "Gbit/s"];
  return `${amount.toFixed(amount < 9.95 ? 1 : 0)} ${unit}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const total = Math.round(seconds);
  const minutes = Math.floor(total / 60);
  const hours = Math.floor(total / 3600);
  const days = Math.floor(total / 86_400);
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${total % 60} s` : `${total} s`;
}

/** Says how long ago a time was, such as "5 min ago". */
export function age(time: string, now = Date.now()): string {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${plural(Math.floor(minutes / 1440), "day")} ago`;
}

export const clock = (time: string) => new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });

export const dateTime = (time: string) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Formats a half-open range of shards with both ends included, which is how people read a range. */
export function shardRange({ start, end }: { start: number; end: number }): string {
  if (end <= start) return "spare";
  return end - start === 1 ? `${start}` : `${start}–${end - 1}`;
}
