// Lets the user download a run's model and history, and get predictions from it.
import { isExternal } from "../../api/external-runs";
import { downloadHistory, downloadModel, downloadWeights } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { useCanCreate } from "../../ui/use-permissions";
import { Predictor } from "./predictor";

export function ExportCard({ run }: { run: Run }) {
  const external = isExternal(run);
  const canPredict = useCanCreate() && !external;
  return (
    <Card title="Use it" class="export">
      <div class="buttons">
        <ActionButton icon="download" action={() => (external ? downloadWeights(run, "last") : downloadModel(run))}>
          Download the model
        </ActionButton>
        <ActionButton icon="download" action={() => downloadHistory(run)}>
          History as CSV
        </ActionButton>
      </div>
      {external ? (
        <p class="muted">
          The file is the model’s own <code>state_dict</code>, for <code>safetensors.torch.load_file</code>.
        </p>
      ) : (
        <p class="muted">
          The zip holds the {run.best_validation ? "best" : "latest"} weights and the preprocessing, for{" "}
          <code>shoal predict</code> or PyTorch.
        </p>
      )}
      {canPredict && <Predictor run={run} />}
    </Card>
  );
}
