// How the model does on the validation rows, at its best or at its latest.
import { useMemo } from "preact/hooks";
import { isExternal } from "../../api/external";
import { hasEnded } from "../../api/states";
import type { Run, Validation } from "../../api/types";
import * as format from "../../format";
import { useViewParams } from "../../route";
import { Card } from "../../ui/card";
import { ClassTable } from "./class-table";
import { ConfusionMatrix } from "./confusion-matrix";
import { Scatter } from "./scatter";

export function ResultsCard({ run }: { run: Run }) {
  const [params, change] = useViewParams();
  const latest = params.get("results") === "latest";
  const validation = latest ? run.validation : run.best_validation;
  const results = useMemo(() => validation && <Results validation={validation} />, [validation]);
  const choice = validation && (
    <div class="joined" role="group" aria-label="Validation to show">
      <button class="small" aria-pressed={!latest} onClick={() => change({ results: null })}>
        Best
      </button>
      <button class="small" aria-pressed={latest} onClick={() => change({ results: "latest" })}>
        Latest
      </button>
    </div>
  );
  const mayCome = Boolean(run.spec.validation) || (isExternal(run) && !hasEnded(run) && run.epoch === 0);
  const missing = mayCome ? "The first validation will fill this in" : "This run has no validation data";
  return (
    <Card title="Results" class="results" aside={choice}>
      {results ?? <p class="vacancy">{missing}</p>}
    </Card>
  );
}

function Results({ validation }: { validation: Validation }) {
  const { step, rows, loss, accuracy, rmse, mae, r2, metrics = {}, per_class, confusion, points } = validation;
  const figures = {
    Accuracy: accuracy != null && format.percent(accuracy),
    RMSE: rmse != null && format.decimal(rmse),
    MAE: mae != null && format.decimal(mae),
    "R²": r2 != null && format.decimal(r2),
    Loss: format.decimal(loss),
    "Validation rows": format.count(rows),
    "At step": format.count(step),
  };
  const own = Object.entries(metrics).filter(([name]) => name !== "accuracy");
  const shown = Object.entries(figures).toSpliced(
    1,
    0,
    ...own.map(([name, value]): [string, string] => [name, format.decimal(value)]),
  );
  return (
    <>
      <dl class="facts scores">
        {shown.map(
          ([label, figure], index) =>
            figure && (
              <div key={index}>
                <dt>{label}</dt>
                <dd>{figure}</dd>
              </div>
            ),
        )}
      </dl>
      <div class="result-views">
        {confusion && per_class && <ConfusionMatrix classes={per_class.map((own) => own.class)} counts={confusion} />}
        {per_class && <ClassTable classes={per_class} />}
        {points && points.length > 0 && <Scatter points={points} />}
      </div>
    </>
  );
}
