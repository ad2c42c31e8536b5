// Shows the cards that compare the runs' results and their specs.
import { effectiveSpec } from "../../api/external-runs";
import type { Run, Validation } from "../../api/types";
import { datasetName } from "../../dataset-name";
import * as format from "../../format";
import { rankingMetricName, scriptMetric } from "../../scores";
import type { ComparedRun } from "./compared-runs";
import { ComparisonTable } from "./comparison-table";
import { comparisonRow, describeValidation, paramRows, specRows } from "./differences";

const MAX_CLASSES = 20;

export function ResultsComparison({
  comparedRuns,
  winners,
}: {
  comparedRuns: readonly ComparedRun[];
  winners: readonly ComparedRun[];
}) {
  const runRow = (label: string, cell: (comparedRun: ComparedRun) => string) =>
    comparisonRow(label, comparedRuns.map(cell));
  // A run whose validations cannot be ranked has no best one, so its latest stands in.
  const validations = comparedRuns.map(({ run }) => run.best_validation ?? run.validation);
  const best = (
    label: string,
    formatValue: typeof format.decimal,
    pick: (best: Validation) => number | null | undefined,
  ) => {
    const values = validations.map((validation) => validation && pick(validation));
    if (values.every((value) => value == null)) return [];
    const cells = values.map((value) => formatValue(value));
    return [comparisonRow(label, cells)];
  };
  const classes = new Set(
    comparedRuns.flatMap(({ run }) => run.best_validation?.per_class?.map((entry) => entry.class) ?? []),
  );
  const metrics = new Set(validations.flatMap((validation) => Object.keys(validation?.metrics ?? {})));
  const rows = [
    runRow("State", ({ run }) => run.state),
    runRow("Data", (comparedRun) => describeData(comparedRun, comparedRuns)),
    runRow("Steps", ({ run }) => format.count(run.step)),
    runRow("Training time", ({ run }) => format.duration(run.training_seconds)),
    runRow("Validated on", describeValidation),
    ...best("Validation rows", format.count, (validation) => validation.rows || null),
    ...best("Best at step", format.count, (validation) => validation.step),
    runRow("Best picked by", ({ run }) => describeRanking(run)),
    ...best("Loss", format.decimal, (validation) => validation.loss),
    ...best("Accuracy", format.accuracy, (validation) => validation.accuracy),
    ...best("Majority’s accuracy", format.percent, (validation) => validation.majority_accuracy),
    ...best("Balanced accuracy", format.percent, (validation) => validation.balanced_accuracy),
    ...best("AUC", format.decimal, (validation) => validation.auc),
    ...best("RMSE", format.decimal, (validation) => validation.rmse),
    ...best("MAE", format.decimal, (validation) => validation.mae),
    ...best("R²", format.decimal, (validation) => validation.r2),
    ...[...metrics]
      .filter((name) => name !== "accuracy")
      .flatMap((name) => best(`Metric ${name}`, format.decimal, (validation) => scriptMetric(validation, name))),
    ...[...classes]
      .slice(0, MAX_CLASSES)
      .flatMap((name) =>
        best(
          `F1 of ${name}`,
          format.percent,
          (validation) => validation.per_class?.find((entry) => entry.class === name)?.f1,
        ),
      ),
  ];
  const caption = <small>The scores are from each run’s best validation, which may not be its latest.</small>;
  return <ComparisonTable title="Results" aside={caption} comparedRuns={comparedRuns} winners={winners} rows={rows} />;
}

function describeRanking({ best_validation: best, validation }: Run): string {
  if (best) return rankingMetricName(best);
  return validation ? "nothing, so this is the latest" : "–";
}

function describeData({ run, dataset }: ComparedRun, comparedRuns: readonly ComparedRun[]): string {
  if (dataset) {
    const name = datasetName(dataset);
    const hasNamesake = comparedRuns.some(
      ({ dataset: other }) => other && other.id !== dataset.id && datasetName(other) === name,
    );
    return `${name}${hasNamesake ? ` (${dataset.id})` : ""}, to predict ${dataset.target}`;
  }
  return run.spec.dataset ? `${run.spec.dataset} (deleted)` : "the script’s";
}

export function SpecsComparison({
  comparedRuns,
  all,
  onAll,
}: {
  comparedRuns: readonly ComparedRun[];
  all: boolean;
  onAll: (all: boolean) => void;
}) {
  const runs = comparedRuns.map(({ run }) => run);
  const rows = [...paramRows(runs.map(({ params }) => params)), ...specRows(runs.map(effectiveSpec))].filter(
    ({ differs }) => differs || all || comparedRuns.length === 1,
  );
  const toggle = comparedRuns.length > 1 && (
    <label class="check">
      <input type="checkbox" checked={all} onChange={(event) => onAll(event.currentTarget.checked)} />
      Show what is the same too
    </label>
  );
  return (
    <ComparisonTable title="Specs" aside={toggle} comparedRuns={comparedRuns} rows={rows}>
      {rows.length === 0 && <p class="muted">The specs are the same.</p>}
    </ComparisonTable>
  );
}
