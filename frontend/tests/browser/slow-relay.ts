// Provides a TCP relay that adds latency on the way to a test's server.
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { pipeline, Transform } from "node:stream";

const LATENCY_MS = 100;

/** Starts a relay, and returns the URL to use in place of `origin`. The relay ends with the process. */
export async function startSlowRelay(origin: string): Promise<string> {
  const { hostname, port } = new URL(origin);
  const relay = createServer((client) => {
    const delayed = new Transform({ transform: (chunk, _, done) => void setTimeout(done, LATENCY_MS, null, chunk) });
    pipeline(client, delayed, connect(Number(port), hostname), client, () => client.destroy());
  });
  await once(relay.listen(0, hostname).unref(), "listening");
  return `http://${hostname}:${(relay.address() as AddressInfo).port}`;
}
