// The charts that a run may show.
import type { ChartKind } from "../../charts/chart";
import { LINEAR, RATE, SHARE } from "../../charts/scales";
import * as format from "../../format";

export const LOSS: ChartKind = {
  title: "Loss",
  lines: [
    { label: "training", colour: "--chart-training", noisy: true },
    { label: "validation", colour: "--chart-validation" },
  ],
  scale: LINEAR,
  loggable: true,
  value: format.decimal,
};

export const TRAINING_LOSS: ChartKind = { ...LOSS, lines: LOSS.lines.slice(0, 1) };

export const ACCURACY: ChartKind = {
  title: "Validation accuracy",
  lines: [{ label: "accuracy", colour: "--chart-validation" }],
  scale: SHARE,
  value: format.percent,
};

export const ERROR: ChartKind = {
  title: "Validation error",
  lines: [{ label: "RMSE", colour: "--chart-validation" }],
  scale: LINEAR,
  loggable: true,
  value: format.decimal,
};

export const THROUGHPUT: ChartKind = {
  title: "Throughput",
  lines: [{ label: "samples a second", colour: "--chart-throughput", noisy: true }],
  scale: RATE,
  value: format.count,
};

export const LEARNING_RATE: ChartKind = {
  title: "Learning rate",
  lines: [{ label: "rate", colour: "--chart-training" }],
  scale: LINEAR,
  value: format.decimal,
};

export const STALENESS: ChartKind = {
  title: "Staleness",
  lines: [{ label: "steps behind", colour: "--chart-throughput", noisy: true }],
  scale: LINEAR,
  value: format.compact,
};
