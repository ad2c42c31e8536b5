// Parses JSON without rounding its integers. A seed has 64 bits and a JavaScript number 53, so a large seed is kept as
// raw JSON text.

const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };

/** Parses JSON. Where the browser has `JSON.rawJSON`, a large integer survives a later `JSON.stringify` exactly. */
export function parseExactJson(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && rawJSON && context?.source ? rawJSON(context.source) : value;
  });
}

/** Lists every value that is not an object, with its dotted key. An array counts as one value. */
export function flatten(value: unknown, key = ""): [string, unknown][] {
  const isLeaf = typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype;
  if (isLeaf) return [[key, value]];
  return Object.entries(value).flatMap(([name, inner]) => flatten(inner, key ? `${key}.${name}` : name));
}
