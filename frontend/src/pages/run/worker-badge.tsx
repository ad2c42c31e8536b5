// Gives each worker a colour, and shows its id beside a fish icon in that colour.

/** Neighbours in this list are far apart in hue, because neighbouring ids own neighbouring shards. */
const HUES = [190, 285, 65, 245, 350, 140, 35, 215, 320, 105];

/** Returns a worker's style. The theme turns `--hue` into colours on an element of the class `worker-hue`. */
export function workerHue(id: number): { "--hue": number } {
  return { "--hue": HUES[(id - 1) % HUES.length] ?? 0 };
}

export function WorkerBadge({ id }: { id: number }) {
  return (
    <span class="worker-badge worker-hue" style={workerHue(id)}>
      <svg viewBox="0 0 15 8" aria-hidden="true">
        <path d="M0 1l3.2 2.2c3-3.4 8-3.4 11.3.8-3.3 4.2-8.3 4.2-11.3.8L0 7z" />
      </svg>
      <span class="visually-hidden">Worker </span>
      {id}
    </span>
  );
}
