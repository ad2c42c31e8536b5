// Numbers and times, written for people.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

type Figure = number | null | undefined;

export const count = (value: Figure) => (value == null ? NONE : whole.format(value));

export const compact = (value: Figure) => (value == null ? NONE : short.format(value));

export const percent = (share: Figure, digits = 1) => (share == null ? NONE : `${(share * 100).toFixed(digits)}%`);

export const plural = (amount: number, thing: string) => `${count(amount)} ${thing}${amount === 1 ? "" : "s"}`;

/** A loss or a rate, which may be of any magnitude. */
export function decimal(value: Figure): string {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e5)) return value.toExponential(2);
  return size < 1 ? value.toFixed(4) : size < 1e3 ? value.toPrecision(4) : value.toFixed(0);
}

export function bytes(size: number): string {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let power = 0;
  while (size / 1000 ** power >= 999.5 && power < units.length - 1) power++;
  return `${Number((size / 1000 ** power).toPrecision(3))} ${units[power] ?? ""}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const total = Math.round(seconds);
  const [minutes, hours, days] = [Math.floor(total / 60), Math.floor(total / 3600), Math.floor(total / 86_400)];
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${total % 60} s` : `${total} s`;
}

export function age(time: string, now = Date.now()): string {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : `${plural(Math.floor(minutes / 1440), "day")} ago`;
}

export const clock = (time: string) => new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });

export const dateTime = (time: string) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** A half-open range of shards, with both ends included, as people read a range. */
export function shardRange({ start, end }: { start: number; end: number }): string {
  if (end <= start) return "spare";
  return end - start === 1 ? `${start}` : `${start}–${end - 1}`;
}
