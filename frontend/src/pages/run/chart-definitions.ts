// Defines the charts that a run's page may show.
import type { ChartDefinition } from "../../charts/chart";
import {
  ACCURACY_SCALE,
  BYTES_SCALE,
  FITTED_SCALE,
  LINEAR_SCALE,
  LOAD_SCALE,
  THROUGHPUT_SCALE,
} from "../../charts/scales";
import * as format from "../../format";
import { VALIDATION_PREFIX } from "./logged-series";

export const LOSS_CHART: ChartDefinition = {
  title: "Loss",
  lines: [
    { metric: "loss", label: "training", colour: "--chart-training", noisy: true },
    { metric: "validation.loss", label: "validation", colour: "--chart-validation" },
  ],
  scale: LINEAR_SCALE,
  supportsLog: true,
  value: format.precise,
};

export const TRAINING_LOSS_CHART: ChartDefinition = { ...LOSS_CHART, lines: LOSS_CHART.lines.slice(0, 1) };

export const ACCURACY_CHART: ChartDefinition = {
  title: "Validation accuracy",
  lines: [{ metric: "validation.accuracy", label: "accuracy", colour: "--chart-validation" }],
  scale: ACCURACY_SCALE,
  value: (fraction, spread) => format.accuracy(fraction, spread > 0 && spread < 0.02 ? 2 : 1),
};

export const RMSE_CHART: ChartDefinition = {
  title: "Validation error",
  lines: [{ metric: "validation.rmse", label: "RMSE", colour: "--chart-validation" }],
  scale: LINEAR_SCALE,
  supportsLog: true,
  value: format.precise,
};

export const THROUGHPUT_CHART: ChartDefinition = {
  title: "Throughput",
  lines: [{ metric: "samples_per_second", label: "samples a second", colour: "--chart-throughput", noisy: true }],
  scale: THROUGHPUT_SCALE,
  value: format.count,
};

export const LEARNING_RATE_CHART: ChartDefinition = {
  title: "Learning rate",
  lines: [{ metric: "lr", label: "rate", colour: "--chart-training" }],
  scale: LINEAR_SCALE,
  value: format.precise,
};

export const STALENESS_CHART: ChartDefinition = {
  title: "Staleness",
  lines: [{ metric: "staleness", label: "steps behind", colour: "--chart-throughput", noisy: true }],
  scale: LINEAR_SCALE,
  value: format.compact,
};

const loadChart = (title: string, metric: string): ChartDefinition => ({
  title,
  lines: [{ metric, label: "load", colour: "--chart-throughput", noisy: true }],
  scale: LOAD_SCALE,
  value: (fraction) => format.percent(fraction),
});

const memoryChart = (title: string, metric: string): ChartDefinition => ({
  title,
  lines: [{ metric, label: "in use", colour: "--chart-validation" }],
  scale: BYTES_SCALE,
  value: format.bytes,
});

export const MACHINE_CHARTS = [loadChart("CPU", "cpu_load"), memoryChart("Memory", "memory_bytes")];

export const GPU_CHARTS = [loadChart("GPU", "gpu_load"), memoryChart("GPU memory", "gpu_memory_bytes")];

/** Defines the chart of a series that a script has logged. */
export function loggedChart(metric: string): ChartDefinition {
  const like = metric.startsWith(VALIDATION_PREFIX) ? LOSS_CHART.lines.slice(1) : TRAINING_LOSS_CHART.lines;
  const lines = like.map((line) => ({ ...line, metric }));
  return { title: metric, lines, scale: FITTED_SCALE, supportsLog: true, value: format.precise };
}
