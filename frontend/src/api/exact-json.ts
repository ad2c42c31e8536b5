// JSON whose integers stay exact. A seed has 64 bits and a JavaScript number 53, so a large one is kept as text.

const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };

export function parseExactly(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source?: string }) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && rawJSON && context?.source ? rawJSON(context.source) : value;
  });
}

/** Every value that is not an object, by its dotted key. Arrays count as values. */
export function flatten(value: unknown, key = ""): [string, unknown][] {
  const isLeaf = typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype;
  if (isLeaf) return [[key, value]];
  return Object.entries(value).flatMap(([name, inner]) => flatten(inner, key ? `${key}.${name}` : name));
}
