// Shows a run's charts, which share one axis of steps and zoom together.
import { hasValidation, isExternal } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import type { Run } from "../../api/types";
import type { RunHistory } from "../../live/history";
import { ChartControls } from "./chart-controls";
import {
  ACCURACY_CHART,
  LEARNING_RATE_CHART,
  LOSS_CHART,
  RMSE_CHART,
  STALENESS_CHART,
  THROUGHPUT_CHART,
  TRAINING_LOSS_CHART,
} from "./chart-definitions";
import { LoggedCharts } from "./logged-charts";
import { loggedSeries } from "./logged-series";
import { SeriesChart } from "./series-chart";
import { useChartView } from "./use-chart-view";

export function RunCharts({ run, history }: { run: Run; history: RunHistory }) {
  const view = useChartView(run.id, history, run.forked_from);
  const ended = hasEnded(run);
  const shared = { view, emptyText: ended ? "No steps were taken" : "No steps yet" };
  const mode = run.spec.sync?.type;
  const hasStaleness = mode === "async" || mode === "bounded";
  // A script's validations have only what it logs in them.
  const validates = (name: string) => (isExternal(run) ? history.validationNames.includes(name) : hasValidation(run));
  return (
    <>
      <ChartControls range={view.range} lastStep={view.lastStep} />
      <div class="charts">
        <SeriesChart {...shared} definition={validates("loss") ? LOSS_CHART : TRAINING_LOSS_CHART} />
        {validates("accuracy") && (
          <SeriesChart
            view={view}
            definition={run.validation?.rmse == null ? ACCURACY_CHART : RMSE_CHART}
            emptyText={ended ? "It was never validated" : "No validation yet"}
          />
        )}
        <SeriesChart {...shared} definition={THROUGHPUT_CHART} />
        <SeriesChart {...shared} definition={LEARNING_RATE_CHART} />
        {hasStaleness && <SeriesChart {...shared} definition={STALENESS_CHART} />}
      </div>
      <LoggedCharts names={loggedSeries(run, history.validationNames)} view={view} />
    </>
  );
}
