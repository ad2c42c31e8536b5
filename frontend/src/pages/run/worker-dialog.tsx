// Shows one worker in detail: why it ended, its membership changes, its speed, and its last log lines.
import { useCallback, useLayoutEffect, useRef } from "preact/hooks";
import { hasEnded } from "../../api/final-states";
import { getLatestStats, getWorkerLogs, type StatsSample } from "../../api/run-routes";
import type { Worker } from "../../api/types";
import { CauseIcon } from "../../charts/markers";
import { describeChange } from "../../charts/membership";
import * as format from "../../format";
import type { RunHistory, TimedSnapshot } from "../../live/history";
import { Icon } from "../../ui/icon";
import { StateBadge, TONES } from "../../ui/state-badge";
import { usePolled } from "../../ui/use-polled";
import { MachineCharts } from "./machine-charts";
import { MainTag } from "./main-tag";
import { describeTransfer } from "./state-transfer";
import { useSelection } from "./view-params";
import { WorkerBadge } from "./worker-badge";

const POLL_MS = 2_000;
const SAMPLES = 120;
const MAX_CHANGES = 50;

export function WorkerDialog({ runId, history }: { runId: string; history: RunHistory }) {
  const [selected, select] = useSelection("worker");
  const worker = history.workers.find(({ id }) => id === selected);
  if (!worker) return null;
  return <WorkerDetails key={worker.id} runId={runId} worker={worker} history={history} onClose={() => select(null)} />;
}

interface Props {
  runId: string;
  worker: Worker;
  history: RunHistory;
  onClose: () => void;
}

function WorkerDetails({ runId, worker, history, onClose }: Props) {
  const { id, state, reason, provider, device, host, pid, threads, created_at, ended_at } = worker;
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const load = useCallback(
    () => Promise.all([getWorkerLogs(runId, id), getLatestStats(runId, id, SAMPLES)]),
    [runId, id],
  );
  const { value: [lines, samples] = [], failed } = usePolled(load, hasEnded(worker) ? null : POLL_MS);
  const facts = {
    Provider: provider,
    Device: device,
    Host: host,
    Process: pid,
    Threads: threads,
    Started: format.dateTime(created_at),
    Ended: ended_at && format.dateTime(ended_at),
    Transfer: describeTransfer(worker),
  };
  return (
    <dialog ref={dialog} class="card worker-details" aria-label={`Worker ${id}`} onClose={onClose}>
      <header>
        <h2>
          <WorkerBadge id={id} />
        </h2>
        <StateBadge state={state} />
        <MainTag worker={worker} />
        <button class="quiet square" aria-label="Close" onClick={() => dialog.current?.close()}>
          <Icon name="close" />
        </button>
      </header>
      {reason && (
        <div class="notice" data-tone={TONES[state]}>
          <strong>{state}</strong> {reason}
        </div>
      )}
      <dl class="detail-list">
        {Object.entries(facts).map(
          ([label, fact]) =>
            fact !== null && (
              <div key={label}>
                <dt>{label}</dt>
                <dd>{fact}</dd>
              </div>
            ),
        )}
      </dl>
      {samples && <SpeedSparkline samples={samples} />}
      <MachineCharts runId={runId} worker={worker} history={history} />
      <h3>History</h3>
      <MembershipChanges id={id} snapshots={history.snapshots} />
      <h3>Last log lines</h3>
      {lines?.length ? (
        <div class="log" tabIndex={0} role="group" aria-label="Log">
          <pre>{lines.join("\n")}</pre>
        </div>
      ) : (
        <div class="muted">
          {lines ? "It has logged nothing." : failed ? "The log could not be loaded." : "Loading…"}
        </div>
      )}
    </dialog>
  );
}

function SpeedSparkline({ samples }: { samples: readonly StatsSample[] }) {
  const rates = samples.slice(1).map((sample, index) => {
    const before = samples[index] ?? sample;
    const ms = Date.parse(sample.time) - Date.parse(before.time);
    return ms > 0 ? (Math.max(0, sample.samples_processed - before.samples_processed) * 1000) / ms : 0;
  });
  if (rates.length < 2) return null;
  const peak = Math.max(...rates);
  const span = format.duration((Date.parse(samples.at(-1)?.time ?? "") - Date.parse(samples[0]?.time ?? "")) / 1000);
  const line = rates.map((rate, index) => `${index} ${1 - rate / (peak * 1.1 || 1)}`).join("L");
  return (
    <>
      <h3>
        Samples a second{" "}
        <span class="muted">
          over its last {span}, up to {format.compact(peak)}
        </span>
      </h3>
      <svg class="sparkline" viewBox={`0 0 ${rates.length - 1} 1`} preserveAspectRatio="none" aria-hidden="true">
        <path d={`M${line}V1H0z`} />
        <path d={`M${line}`} />
      </svg>
    </>
  );
}

/** Lists the snapshots that were caused by this worker, or that moved its shards. */
function MembershipChanges({ id, snapshots }: { id: number; snapshots: readonly TimedSnapshot[] }) {
  const shardsIn = (snapshot: TimedSnapshot | undefined) => {
    const range = snapshot?.shard_assignment.find(({ worker_id }) => worker_id === id);
    return range && (range.end > range.start ? `shards ${format.shardRange(range)}` : "a spare");
  };
  const changes = snapshots.filter(
    (candidate, index) => candidate.worker_id === id || shardsIn(candidate) !== shardsIn(snapshots[index - 1]),
  );
  if (changes.length === 0) return <div class="muted">It has not joined the group.</div>;
  return (
    <ol class="changes" tabIndex={0} aria-label="History">
      {changes
        .slice(-MAX_CHANGES)
        .reverse()
        .map((snapshot) => (
          <li key={snapshot.version}>
            <CauseIcon cause={snapshot.cause} killed={snapshot.killed} />
            <span>
              {describeChange(snapshot)} <span class="muted">→ {shardsIn(snapshot) ?? "out of the group"}</span>
            </span>
            <small>
              step {format.count(snapshot.step)} · {format.clock(snapshot.time)}
            </small>
          </li>
        ))}
    </ol>
  );
}
