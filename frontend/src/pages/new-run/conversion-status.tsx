// Shows the progress of an upload or a conversion, or why a correction failed.
import type { ConversionStage } from "../../api/dataset-routes";
import { useRevealed } from "../../forms/error-text";
import { ServerText } from "../../ui/server-text";
import type { RejectedCorrection } from "./dataset-converter";

const LABELS: Record<ConversionStage["state"], string> = {
  uploading: "Uploading",
  queued: "Waiting for another file",
  converting: "Reading the file",
};

export function ConversionProgress({ stage, onCancel }: { stage: ConversionStage; onCancel: () => void }) {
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

export function RejectedCorrectionNotice({
  rejection,
  onDismiss,
}: {
  rejection: RejectedCorrection;
  onDismiss: () => void;
}) {
  const notice = useRevealed<HTMLDivElement>(rejection.formError.message);
  return (
    <div ref={notice} class="notice rejected-correction revealed" data-tone="bad" role="alert">
      <p>
        Could not {rejection.correction.description}: <ServerText text={rejection.formError.message} />
      </p>
      <button type="button" class="small" onClick={onDismiss}>
        Go on without it
      </button>
    </div>
  );
}
