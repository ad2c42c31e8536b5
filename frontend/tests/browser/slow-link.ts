// A relay that makes the link to a test's server slow.
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { pipeline, Transform } from "node:stream";

const LATENCY_MS = 100;

/** Gives the address to dial in place of `origin`. The relay ends with the process. */
export async function slowLink(origin: string): Promise<string> {
  const { hostname, port } = new URL(origin);
  const relay = createServer((near) => {
    const late = new Transform({ transform: (chunk, _, done) => void setTimeout(done, LATENCY_MS, null, chunk) });
    pipeline(near, late, connect(Number(port), hostname), near, () => near.destroy());
  });
  await once(relay.listen(0, hostname).unref(), "listening");
  return `http://${hostname}:${(relay.address() as AddressInfo).port}`;
}
