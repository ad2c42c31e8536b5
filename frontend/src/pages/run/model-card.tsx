// Shows a run's model and settings, and the buttons that download its weights.
import { effectiveSpec, isExternal, isWaitingForScript } from "../../api/external-runs";
import { downloadWeights } from "../../api/run-routes";
import type { Run, Spec } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { DivergenceNotice } from "./divergence-notice";
import { nonDefaultSettings } from "./non-default-settings";

export function ModelCard({ run }: { run: Run }) {
  const spec = effectiveSpec(run);
  const { model, optimizer, dataset, shards, scaling } = spec;
  if (isWaitingForScript(run)) return null;
  const bestStep = run.best_validation?.step;
  const downloads = (
    <div class="buttons">
      <ActionButton class="small" icon="download" action={() => downloadWeights(run, "last")}>
        Latest weights
      </ActionButton>
      {run.best_validation && (
        <ActionButton class="small" icon="download" action={() => downloadWeights(run, "best")}>
          Best weights
        </ActionButton>
      )}
    </div>
  );
  return (
    <Card title="Model" aside={downloads}>
      <DivergenceNotice run={run} />
      <dl class="detail-list">
        <div>
          <dt>Network</dt>
          <dd>{describeNetwork(model)}</dd>
        </div>
        <div>
          <dt>Optimizer</dt>
          <dd>{optimizer ? `${optimizer.type}, lr ${String(optimizer.lr)}` : "the script’s"}</dd>
        </div>
        <div>
          <dt>Data set</dt>
          <dd>{dataset ? <code>{dataset}</code> : "the script’s"}</dd>
        </div>
        <div>
          <dt>Shards</dt>
          <dd>{scaling?.type === "linear" ? `one per worker, up to ${format.count(shards)}` : shards}</dd>
        </div>
        {nonDefaultSettings(spec).map(({ label, value }) => (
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
            <dt>SHA-256 of the latest weights</dt>
            <dd>
              <code>{run.weights_sha256}</code>
              {bestStep !== undefined && bestStep !== run.step && (
                <small>
                  The best weights are those of step {format.count(bestStep)}, and have another hash.
                  {!isExternal(run) && " The model’s zip holds those."}
                </small>
              )}
            </dd>
          </div>
        )}
      </dl>
    </Card>
  );
}

function describeNetwork(model: Spec["model"]): string | undefined {
  if (model === undefined || model.type === "linear") return model?.type;
  if (model.type === "external") return "the script’s";
  return [
    model.type.toUpperCase(),
    model.type === "cnn" && `channels ${(model.conv ?? []).join(", ")}`,
    model.hidden?.length && `hidden ${model.hidden.join(", ")}`,
    model.dropout && `dropout ${model.dropout}`,
  ]
    .filter(Boolean)
    .join(" · ");
}
