// The routes that a run's page alone uses.
import type { components } from "./schema";
import { download, json, upload } from "./transport";
import type { Bucket, Page, Run, Validation, Worker } from "./types";

type Schemas = components["schemas"];

export type Timeline = Schemas["Timeline"];
export type TaskTiming = Schemas["TaskTiming"];
export type Bottleneck = Schemas["Bottleneck"];
export type Ticket = Schemas["Ticket"];
export type Device = Schemas["Device"];
export type ClassFigures = Schemas["ClassFigures"];
export type StatsSample = Schemas["StatsSample"] & { time: string };

/** Both ends are included. */
export interface StepRange {
  from: number;
  to: number;
}

const runPath = (id: string) => `/runs/${encodeURIComponent(id)}`;

export const getBuckets = async (id: string, metric: string, points: number, range?: StepRange) =>
  (await json<Page<Bucket>>("GET", `${runPath(id)}/series`, { query: { metric, points, ...range } })).items;

export const getValidations = (id: string, query: { limit: number; after?: number; order?: "newest" }) =>
  json<Page<Validation & { seq: number }>>("GET", `${runPath(id)}/validations`, { query });

export const getTimeline = (id: string) => json<Timeline>("GET", `${runPath(id)}/timeline`);

export const getTicket = (id: string) => json<Ticket>("POST", `${runPath(id)}/ticket`);

export const makeCheckpoint = (id: string) => json<Schemas["CheckpointInfo"]>("POST", `${runPath(id)}/checkpoints`);

export const setWorkerCount = (id: string, workers: number) =>
  json<Run>("PUT", `${runPath(id)}/scale`, { body: { workers } });

export const startWorker = (id: string, provider: string, device: Device) =>
  json<Worker>("POST", `${runPath(id)}/workers`, { body: { provider, device } });

export const getWorkerLogs = async (id: string, worker: number) =>
  (await json<Page<string>>("GET", `${runPath(id)}/workers/${worker}/logs`)).items;

/** Oldest first. */
export async function getLatestStats(id: string, worker: number, limit: number): Promise<StatsSample[]> {
  const query = { order: "newest", limit };
  return (await json<Page<StatsSample>>("GET", `${runPath(id)}/workers/${worker}/stats`, { query })).items.reverse();
}

export const downloadModel = (id: string) => download(`${runPath(id)}/model.zip`, `${id}-model.zip`);

export const downloadWeights = (id: string, at: "last" | "best") =>
  download(`${runPath(id)}/model.safetensors`, `${id}-${at}.safetensors`, { at });

export const downloadHistory = (id: string) => download(`${runPath(id)}/history.csv`, `${id}-history.csv`);

/** Gives CSV. `keep` names the columns to copy into it, with commas between them. */
export async function predict(
  id: string,
  file: File,
  keep: string,
  options: Parameters<typeof upload>[2],
): Promise<{ csv: Blob; warnings: string[] }> {
  const form = new FormData();
  if (keep) form.set("keep", keep);
  form.set("file", file);
  const response = await upload(`${runPath(id)}/predict`, form, options);
  const warnings = (response.headers.get("Shoal-Warnings") ?? "").split(",").filter(Boolean);
  return { csv: await response.blob(), warnings: warnings.map(decodeURIComponent) };
}
