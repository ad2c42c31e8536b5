// Defines the charts that a run's page may show.
import type { ChartDefinition } from "../../charts/chart";
import { LINEAR_SCALE, PERCENT_SCALE, SIGNED_SCALE, THROUGHPUT_SCALE } from "../../charts/scales";
import * as format from "../../format";
import { VALIDATION_PREFIX } from "./logged-series";

export const LOSS_CHART: ChartDefinition = {
  title: "Loss",
  lines: [
    { label: "training", colour: "--chart-training", noisy: true },
    { label: "validation", colour: "--chart-validation" },
  ],
  scale: LINEAR_SCALE,
  supportsLog: true,
  value: format.decimal,
};

export const TRAINING_LOSS_CHART: ChartDefinition = { ...LOSS_CHART, lines: LOSS_CHART.lines.slice(0, 1) };

export const ACCURACY_CHART: ChartDefinition = {
  title: "Validation accuracy",
  lines: [{ label: "accuracy", colour: "--chart-validation" }],
  scale: PERCENT_SCALE,
  value: format.percent,
};

export const RMSE_CHART: ChartDefinition = {
  title: "Validation error",
  lines: [{ label: "RMSE", colour: "--chart-validation" }],
  scale: LINEAR_SCALE,
  supportsLog: true,
  value: format.decimal,
};

export const THROUGHPUT_CHART: ChartDefinition = {
  title: "Throughput",
  lines: [{ label: "samples a second", colour: "--chart-throughput", noisy: true }],
  scale: THROUGHPUT_SCALE,
  value: format.count,
};

export const LEARNING_RATE_CHART: ChartDefinition = {
  title: "Learning rate",
  lines: [{ label: "rate", colour: "--chart-training" }],
  scale: LINEAR_SCALE,
  value: format.decimal,
};

export const STALENESS_CHART: ChartDefinition = {
  title: "Staleness",
  lines: [{ label: "steps behind", colour: "--chart-throughput", noisy: true }],
  scale: LINEAR_SCALE,
  value: format.compact,
};

/** Defines the chart of a series that a script has logged. A log scale would hide its negative values. */
export function loggedChart(name: string, hasNegatives: boolean): ChartDefinition {
  const lines = name.startsWith(VALIDATION_PREFIX) ? LOSS_CHART.lines.slice(1) : TRAINING_LOSS_CHART.lines;
  return { title: name, lines, scale: SIGNED_SCALE, supportsLog: !hasNegatives, value: format.decimal };
}
