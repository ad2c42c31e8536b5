// A run's name and state, the reason for that state, its warnings, and the buttons that steer it.
import { useRef } from "preact/hooks";
import * as api from "../../api/routes";
import { hasEnded } from "../../api/states";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { runLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { Icon } from "../../ui/icon";
import { StateBadge, TONES } from "../../ui/state-badge";
import { Tags } from "../../ui/tags";

export function Heading({ run, refresh }: { run: Run; refresh: () => Promise<void> }) {
  const steer = (action: "pause" | "resume" | "stop") => api.steerRun(run.id, action).then(refresh);
  const again = async () => (location.hash = runLink((await api.runAgain(run.id)).id));
  const paused = run.state === "paused";
  return (
    <>
      <div class="run-heading">
        <div>
          <div class="run-title">
            <h1>{run.name || run.id}</h1>
            <span role="status" aria-label="State">
              <StateBadge state={run.state} />
            </span>
          </div>
          <div class="labels">
            {run.name && <code>{run.id}</code>}
            <span>Started {format.dateTime(run.created_at)}</span>
            <Tags tags={run.spec.tags} />
          </div>
        </div>
        <div class="buttons">
          {!hasEnded(run) && (
            <>
              <ActionButton
                class={paused ? "primary" : ""}
                icon={paused ? "play" : "pause"}
                action={() => steer(paused ? "resume" : "pause")}
              >
                {paused ? "Resume" : "Pause"}
              </ActionButton>
              <StopButton stop={() => steer("stop")} />
            </>
          )}
          <ActionButton
            class={hasEnded(run) ? "primary" : ""}
            icon="again"
            action={again}
            title="Start a new run with the same spec"
          >
            Run again
          </ActionButton>
        </div>
      </div>
      {run.reason && (
        <p class="notice" data-tone={TONES[run.state]}>
          <strong>{run.state}</strong> {run.reason}
        </p>
      )}
      {run.warnings.map((warning, index) => (
        <p key={index} class="notice" data-tone="warn">
          <strong>warning</strong> {warning}
        </p>
      ))}
    </>
  );
}

function StopButton({ stop }: { stop: () => Promise<void> }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const close = () => dialog.current?.close();
  return (
    <>
      <button onClick={() => dialog.current?.showModal()}>
        <Icon name="stop" />
        Stop
      </button>
      <dialog ref={dialog} class="card" aria-labelledby="stop-question">
        <h2 id="stop-question">Stop this run?</h2>
        <p>A stopped run cannot be resumed. Its history and its model are kept.</p>
        <div class="buttons">
          <button onClick={close}>Cancel</button>
          <ActionButton class="danger" action={() => stop().finally(close)}>
            Stop the run
          </ActionButton>
        </div>
      </dialog>
    </>
  );
}
