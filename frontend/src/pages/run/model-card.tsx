// What a run trains, and the buttons that download its weights.
import * as api from "../../api/routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { unusualSettings } from "./settings";

/** The browser reads the blob after the click has returned, and gives no sign when it is done. */
const BLOB_LIFETIME_MS = 60_000;

export function ModelCard({ run }: { run: Run }) {
  const { model, optimizer, dataset, shards, scaling } = run.spec;
  const downloads = (
    <div class="buttons">
      <ActionButton class="small" icon="download" action={() => download(run.id, "last")}>
        Latest weights
      </ActionButton>
      {run.best_validation && (
        <ActionButton class="small" icon="download" action={() => download(run.id, "best")}>
          Best weights
        </ActionButton>
      )}
    </div>
  );
  return (
    <Card title="Model" aside={downloads}>
      <dl class="facts">
        <div>
          <dt>Network</dt>
          <dd>{model?.type === "mlp" ? `MLP, hidden ${(model.hidden ?? []).join(", ")}` : model?.type}</dd>
        </div>
        <div>
          <dt>Optimizer</dt>
          <dd>
            {optimizer?.type}, lr {optimizer?.lr}
          </dd>
        </div>
        <div>
          <dt>Data set</dt>
          <dd>
            <code>{dataset}</code>
          </dd>
        </div>
        <div>
          <dt>Shards</dt>
          <dd>{scaling?.type === "linear" ? `one per worker, up to ${format.count(shards)}` : shards}</dd>
        </div>
        {unusualSettings(run.spec).map(({ label, value }) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
        <div title="Whether any other run of this spec ends with the same bits, whatever its workers do">
          <dt>Reproducible</dt>
          <dd>{run.reproducible ? "yes" : "no"}</dd>
        </div>
        {run.weights_sha256 && (
          <div>
            <dt>SHA-256 of the weights</dt>
            <dd>
              <code>{run.weights_sha256}</code>
            </dd>
          </div>
        )}
      </dl>
    </Card>
  );
}

/** A plain link cannot carry the token, so the file is fetched first. */
async function download(id: string, at: "last" | "best"): Promise<void> {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await api.getModel(id, at));
  link.download = `${id}-${at}.safetensors`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_LIFETIME_MS);
}
