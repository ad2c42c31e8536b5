// A run's name and state, the reason for that state, its warnings, and the buttons that steer it.
import { useState } from "preact/hooks";
import { isExternal } from "../../api/external";
import * as api from "../../api/routes";
import { makeCheckpoint } from "../../api/run-routes";
import { hasEnded } from "../../api/states";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { cloneLink, compareLink, runLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { confirm } from "../../ui/confirm";
import { Prose } from "../../ui/prose";
import { StateBadge, TONES } from "../../ui/state-badge";
import { Tags } from "../../ui/tags";
import { useCanSteer } from "../../ui/use-can-steer";

const STOP_QUESTION = {
  title: "Stop this run?",
  message: "A stopped run cannot be resumed. Its history and its model are kept.",
  action: "Stop the run",
};

export function Heading({ run, refresh }: { run: Run; refresh: () => Promise<void> }) {
  const steer = (action: "pause" | "resume" | "stop") => api.steerRun(run.id, action).then(refresh);
  const again = async () => (location.hash = runLink((await api.runAgain(run.id)).id));
  const stop = async () => (await confirm(STOP_QUESTION)) && steer("stop");
  const [saved, setSaved] = useState<number>();
  const checkpoint = async () => setSaved((await makeCheckpoint(run.id)).step);
  const canSteer = useCanSteer();
  const [summary, ...traceback] = (run.reason ?? "").split("\n");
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
            <a href={compareLink([run.id])}>Compare</a>
            {canSteer && !isExternal(run) && (
              <a href={cloneLink(run.id)} title="Start a new run from this spec, with changes">
                Clone
              </a>
            )}
            <span role="status">{saved !== undefined && `Checkpoint saved at step ${format.count(saved)}`}</span>
          </div>
        </div>
        <div class="buttons">
          {canSteer && !hasEnded(run) && (
            <>
              <ActionButton
                class={paused ? "primary" : ""}
                icon={paused ? "play" : "pause"}
                action={() => steer(paused ? "resume" : "pause")}
              >
                {paused ? "Resume" : "Pause"}
              </ActionButton>
              <ActionButton icon="check" action={checkpoint} title="Save the run’s state now">
                Checkpoint
              </ActionButton>
              <ActionButton icon="stop" action={stop}>
                Stop
              </ActionButton>
            </>
          )}
          {canSteer && !isExternal(run) && (
            <ActionButton
              class={hasEnded(run) ? "primary" : ""}
              icon="again"
              action={again}
              title="Start a new run with the same spec"
            >
              Run again
            </ActionButton>
          )}
        </div>
      </div>
      {run.reason && (
        <p class="notice" data-tone={TONES[run.state]}>
          <strong>{run.state}</strong> <Prose text={summary} />
          {traceback.length > 0 && <samp>{traceback.join("\n")}</samp>}
        </p>
      )}
      {run.warnings.map((warning, index) => (
        <p key={index} class="notice" data-tone="warn">
          <strong>warning</strong> <Prose text={warning} />
        </p>
      ))}
    </>
  );
}
