// How far an upload or a conversion has come, or why it failed.
import type { Stage } from "../../api/dataset-routes";
import { Prose } from "../../ui/prose";
import type { Converter } from "./use-conversion";

const LABELS: Record<Stage["state"], string> = {
  uploading: "Uploading",
  queued: "Waiting for another file",
  converting: "Reading the file",
};

export function ConversionProgress({ stage, onCancel }: { stage: Stage; onCancel: () => void }) {
  const percent = Math.floor(stage.progress * 100);
  return (
    <div class="conversion">
      <span role="status">{LABELS[stage.state]}</span>
      <div
        class="progress"
        data-tone="good"
        role="progressbar"
        aria-label={LABELS[stage.state]}
        aria-valuenow={percent}
      >
        <div style={{ width: `${percent}%` }} />
      </div>
      <span>{percent}%</span>
      <button type="button" class="small" onClick={onCancel}>
        Cancel
      </button>
    </div>
  );
}

export function ConversionFault({ converter: { fault } }: { converter: Converter }) {
  return (
    fault && (
      <p class="notice" data-tone="bad" role="alert">
        <Prose text={fault.message} />
      </p>
    )
  );
}
