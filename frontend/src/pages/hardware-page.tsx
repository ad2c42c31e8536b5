// The page that describes the server's hardware.
import { useMemo } from "preact/hooks";
import { getHardware } from "../api/routes";
import type { Machine } from "../api/types";
import * as format from "../format";
import { PolledStore } from "../live/polled-store";
import { Card } from "../ui/card";
import { PageLayout } from "../ui/page-layout";
import { Placeholder } from "../ui/placeholder";
import { useStore } from "../ui/use-store";

const POLL_MS = 5_000;

export function HardwarePage() {
  const { connection, value: machine } = useStore(useMemo(() => new PolledStore(getHardware, POLL_MS), []));
  return (
    <PageLayout title="Hardware" connection={connection}>
      <div class="page-heading">
        <h1>Hardware</h1>
      </div>
      {machine ? (
        <>
          <Processor {...machine} />
          <Gpus {...machine} />
        </>
      ) : (
        <Placeholder connection={connection} />
      )}
    </PageLayout>
  );
}

function Processor({ host, architecture, cores, simd, caches, numa_nodes, ...memory }: Machine) {
  const dataCaches = caches.filter(({ kind }) => kind !== "instruction");
  const facts = {
    Host: host,
    Cores: `${cores} (${architecture})`,
    SIMD: simd.join(", "),
    Memory: `${format.bytes(memory.available_memory_bytes)} free of ${format.bytes(memory.memory_bytes)}`,
    Caches: dataCaches.map(({ level, bytes }) => `L${level} ${format.count(bytes / 1024)} KiB`).join(", "),
    "CPUs of each NUMA node": numa_nodes.map(({ cpus }) => cpus).join("; "),
  };
  return (
    <Card title="The server's machine">
      <dl class="detail-list">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value || "–"}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

function Gpus({ gpus }: Machine) {
  return (
    <Card title="GPUs" aside={<span class="muted">Used only when a run asks for one</span>}>
      {gpus.length === 0 && <p class="muted">None has a Vulkan or Metal driver.</p>}
      <dl class="detail-list choices">
        {gpus.map(({ index, name, kind, software, api, driver }) => (
          <div key={index}>
            <dt>GPU {index}</dt>
            <dd>
              <strong>{name}</strong> <span class="tag">{kind}</span>
              <small>
                {api}, {driver}
              </small>
              {software && <small>It computes on the CPU, and is slower than a CPU worker.</small>}
            </dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}
