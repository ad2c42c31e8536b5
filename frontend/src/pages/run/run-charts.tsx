// A run's three charts, on one axis of steps.
import { useMemo } from "preact/hooks";
import type { Run } from "../../api/types";
import { Chart, type ChartKind } from "../../charts/chart";
import * as format from "../../format";
import type { History } from "../../live/history";

const fromZero = (values: number[]): [number, number] => [0, Math.max(...values) * 1.08 || 1];

/** A paced run's first step waits for nothing. Its rate may leave the chart, so as not to flatten all the others. */
function fromZeroWithoutSpikes(values: number[]): [number, number] {
  const usual = values.toSorted((a, b) => b - a)[2] ?? Infinity;
  return fromZero(values.filter((value) => value <= usual * 2));
}

const LOSS: ChartKind = {
  title: "Loss",
  lines: [
    { label: "training", colour: "--chart-training", filled: true },
    { label: "validation", colour: "--chart-validation" },
  ],
  scale: { range: fromZero, tick: (loss) => (loss > 0 && loss < 1e-3 ? loss.toExponential(0) : format.compact(loss)) },
  value: format.decimal,
};

const ACCURACY: ChartKind = {
  title: "Validation accuracy",
  lines: [{ label: "accuracy", colour: "--chart-validation", filled: true }],
  scale: {
    range: (shares) => [
      Math.max(0, Math.floor(Math.min(...shares) * 20 - 0.2) / 20),
      Math.min(1, Math.ceil(Math.max(...shares) * 20 + 0.2) / 20),
    ],
    tick: (share) => `${format.compact(share * 100)}%`,
  },
  value: format.percent,
};

const THROUGHPUT: ChartKind = {
  title: "Throughput",
  lines: [{ label: "samples a second", colour: "--chart-throughput", filled: true }],
  scale: { range: fromZeroWithoutSpikes, tick: format.compact },
  value: format.count,
};

export function RunCharts({ run, history }: { run: Run; history: History }) {
  const { loss, validationLoss, accuracy, throughput, snapshots } = history;
  const losses = useMemo(() => [loss, validationLoss], [loss, validationLoss]);
  const accuracies = useMemo(() => [accuracy], [accuracy]);
  const rates = useMemo(() => [throughput], [throughput]);
  const shared = { snapshots, lastStep: Math.max(1, loss.lastStep) };
  const noValidation = run.spec.validation ? "No validation yet" : "This run has no validation data";
  return (
    <div class="charts">
      <Chart {...shared} kind={LOSS} data={losses} whenEmpty="No steps yet" />
      <Chart {...shared} kind={ACCURACY} data={accuracies} whenEmpty={noValidation} />
      <Chart {...shared} kind={THROUGHPUT} data={rates} whenEmpty="No steps yet" />
    </div>
  );
}
