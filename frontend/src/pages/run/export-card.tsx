// Lets the user download a run's model and history, and get predictions from it.
import { useCallback } from "preact/hooks";
import { hasValidation, isExternal } from "../../api/external-runs";
import { downloadHistory, downloadModel, downloadValidations, downloadWeights, getEndStep } from "../../api/run-routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { useCanCreate } from "../../ui/use-permissions";
import { usePolled } from "../../ui/use-polled";
import { DivergenceNotice } from "./divergence-notice";
import { Predictor } from "./predictor";

const FOLDING_POLL_MS = 10_000;

export function ExportCard({ run }: { run: Run }) {
  const external = isExternal(run);
  const canPredict = useCanCreate() && !external;
  const loadFirstStep = useCallback(() => getEndStep(run.id, "first"), [run.id]);
  const firstStep = usePolled(loadFirstStep, FOLDING_POLL_MS).value?.step ?? 1;
  const isBestOlder = run.best_validation !== null && run.best_validation.step < run.step;
  const chosen = run.best_validation ? "best" : "last";
  const weights = run.best_validation ? "best" : "latest";
  return (
    <Card title="Use it" class="export">
      <DivergenceNotice run={run} />
      <div class="buttons">
        <ActionButton icon="download" action={() => (external ? downloadWeights(run, chosen) : downloadModel(run))}>
          Download the model
        </ActionButton>
        {isBestOlder && (
          <ActionButton icon="download" action={() => (external ? downloadWeights : downloadModel)(run, "last")}>
            Latest model
          </ActionButton>
        )}
        <ActionButton icon="download" action={() => downloadHistory(run)}>
          History as CSV
        </ActionButton>
        {hasValidation(run) && (
          <ActionButton icon="download" action={() => downloadValidations(run)}>
            History with validations
          </ActionButton>
        )}
      </div>
      {firstStep > 1 && (
        <p class="muted">
          The history’s steps begin at step {format.count(firstStep)}. Earlier ones were folded into summaries, which
          only the charts show.{hasValidation(run) && " Every validation is kept."}
        </p>
      )}
      {external ? (
        <p class="muted">
          The file is the model’s own <code>state_dict</code> with the {weights} weights, for{" "}
          <code>safetensors.torch.load_file</code>.
        </p>
      ) : (
        <p class="muted">
          The zip holds the {weights} weights and the preprocessing, for <code>shoal predict</code> or PyTorch.
        </p>
      )}
      {canPredict && <Predictor run={run} />}
    </Card>
  );
}
