// Shows the model's best or latest results on the validation rows.
import { useMemo } from "preact/hooks";
import { isExternal } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import type { Run, Validation } from "../../api/types";
import * as format from "../../format";
import { useViewParams } from "../../route";
import { canBeRanked, rankingMetricName } from "../../scores";
import { Card } from "../../ui/card";
import { useIsShared } from "../../ui/use-permissions";
import { ClassTable } from "./class-table";
import { ConfusedPairs } from "./confused-pairs";
import { ConfusionMatrix } from "./confusion-matrix";
import { DataWarnings } from "./data-warnings";
import { DivergenceNotice } from "./divergence-notice";
import { Scatter } from "./scatter";

export function ResultsCard({ run }: { run: Run }) {
  const [params, change] = useViewParams();
  // A share link gives access to the run only, and not to its data set.
  const isShared = useIsShared();
  const latest = params.get("results") === "latest";
  // A script's validations may have nothing to be ranked by, and then none is the best.
  const validation = latest ? run.validation : (run.best_validation ?? run.validation);
  const results = useMemo(() => validation && <Results validation={validation} />, [validation]);
  const toggle = run.best_validation && (
    <div class="control-group" role="group" aria-label="Validation to show">
      <button class="small" aria-pressed={!latest} onClick={() => change({ results: null })}>
        Best
      </button>
      <button class="small" aria-pressed={latest} onClick={() => change({ results: "latest" })}>
        Latest
      </button>
    </div>
  );
  return (
    <Card title="Results" class="results" aside={toggle}>
      <DivergenceNotice run={run} />
      {results ?? <p class="empty-panel">{whyNoResults(run)}</p>}
      {!isShared && run.spec.dataset && <DataWarnings dataset={run.spec.dataset} />}
    </Card>
  );
}

function whyNoResults(run: Run): string {
  const expectsValidation = Boolean(run.spec.validation) || (isExternal(run) && !hasEnded(run) && run.epoch === 0);
  if (!expectsValidation) return "This run has no validation data";
  return hasEnded(run) ? "The run ended before its first validation" : "The first validation will fill this in";
}

function Results({ validation }: { validation: Validation }) {
  const { step, rows, loss, accuracy, rmse, mae, r2, metrics = {}, per_class, confusion, points } = validation;
  const { majority_accuracy: majority, balanced_accuracy: balanced, auc, confused_pairs: pairs } = validation;
  const builtInMetrics = {
    Accuracy: accuracy != null && format.accuracy(accuracy),
    "Majority’s accuracy": majority != null && format.percent(majority),
    "Balanced accuracy": balanced != null && format.percent(balanced),
    AUC: auc != null && format.decimal(auc),
    RMSE: rmse != null && format.decimal(rmse),
    MAE: mae != null && format.decimal(mae),
    "R²": r2 != null && format.decimal(r2),
    Loss: loss !== null && format.decimal(loss),
    "Validation rows": rows > 0 && format.count(rows),
    "At step": format.count(step),
  };
  const custom = Object.entries(metrics).filter(([name]) => name !== "accuracy");
  const shown = Object.entries(builtInMetrics).toSpliced(
    1,
    0,
    ...custom.map(([name, value]): [string, string] => [name, format.decimal(value)]),
  );
  return (
    <>
      <dl class="detail-list scores">
        {shown.map(
          ([label, text], index) =>
            text && (
              <div key={index}>
                <dt>{label}</dt>
                <dd>{text}</dd>
              </div>
            ),
        )}
      </dl>
      <p class="muted picked-by">
        {canBeRanked(validation) || validation.monitor ? (
          `The best weights are picked by ${rankingMetricName(validation)}.`
        ) : (
          <>
            This validation cannot be ranked. Log a finite <code>accuracy</code> or <code>loss</code>, or give{" "}
            <code>shoal.join</code> a <code>monitor</code>.
          </>
        )}
        {majority != null && " The majority’s accuracy is that of always answering the commonest class."}
      </p>
      <div class="result-views">
        {confusion && per_class && (
          <ConfusionMatrix classes={per_class.map((custom) => custom.class)} counts={confusion} />
        )}
        {!confusion && pairs && (
          <ConfusedPairs pairs={pairs} note="With more than 100 classes, these stand in for the confusion matrix." />
        )}
        {!confusion && !pairs && per_class && (
          <p class="muted">There is no confusion matrix for more than 100 classes.</p>
        )}
        {per_class && <ClassTable classes={per_class} />}
        {points && points.length > 0 && <Scatter points={points} rows={rows} />}
      </div>
    </>
  );
}
