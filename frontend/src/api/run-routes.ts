// Calls the routes for a run's metrics, timeline, scaling, downloads and predictions.
import { fetchAllItems, fetchList, type ListQuery } from "./pagination";
import { changeRun, readRun, type RunIdentity, runPath } from "./run-identity";
import type { components } from "./schema";
import { fetchFile, type Query, requestJson, saveFile, upload } from "./transport";
import type { Bucket, MembershipCost, Page, Run, Validation, Worker } from "./types";

type Schemas = components["schemas"];

export type Timeline = Schemas["Timeline"];
export type TaskTiming = Schemas["TaskTiming"];
export type Bottleneck = Schemas["Bottleneck"];
export type Ticket = Schemas["Ticket"];
export type Device = Schemas["Device"];
export type ClassMetrics = Schemas["ClassFigures"];
export type RunReport = Schemas["RunReport"];
export type Rewind = Schemas["Rewound"] & { seq: number; time: string };
export type StatsSample = Schemas["StatsSample"] & { time: string };

/** A range of steps that includes both of its ends. */
export interface StepRange {
  from: number;
  to: number;
}

/** The first and the last step that a bucket or a gap covers. */
export type StepSpan = Pick<Bucket, "first_step" | "step">;

/** A metric in buckets, and the places where it was not finite. */
export interface Series {
  items: readonly Bucket[];
  gaps: readonly StepSpan[];
}

/** Fetches a metric in at most `points` buckets, each with the mean and the extremes of its steps. */
export const getSeries = (id: string, query: { metric: string; points: number; worker?: number } & StepRange) =>
  requestJson<Series>("GET", `${runPath(id)}/series`, { query: { ...query } });

/** Fetches the first or the last step that is stored by itself, and not folded with others. */
export async function getEndStep(id: string, end: "first" | "last"): Promise<Schemas["StepReport"] | undefined> {
  const order = end === "last" ? "newest" : undefined;
  return (await fetchList<Schemas["StepReport"]>(`${runPath(id)}/steps`, { limit: 1, order })).items[0];
}

/** Lists a run's latest rewinds, oldest first. */
export async function listRewinds(id: string): Promise<Rewind[]> {
  const query = { types: "rewound", order: "newest" };
  return (await requestJson<Page<Rewind>>("GET", `${runPath(id)}/events`, { query })).items.reverse();
}

export const listCheckpoints = (id: string) => fetchAllItems<Schemas["CheckpointInfo"]>(`${runPath(id)}/checkpoints`);

export const getReport = (id: string) => requestJson<RunReport>("GET", `${runPath(id)}/report`);

export const editRun = (run: RunIdentity, changes: Schemas["RunEdit"]) =>
  changeRun(run, (path) => requestJson<Run>("PATCH", path, { body: changes }));

/** Lets a run go on until it pauses at `step`. Null cancels any pause ahead. */
export const resumeUntil = (run: RunIdentity, step: number | null) =>
  changeRun(run, (path) => requestJson<Run>("POST", `${path}/resume`, { body: { until_step: step } }));

export const getValidations = (id: string, query: ListQuery) =>
  fetchList<Validation & { seq: number; time: string }>(`${runPath(id)}/validations`, query);

/** Returns what the latest `limit` changes of a run's membership have cost, newest first. */
export const getLatestCosts = async (id: string, limit: number) =>
  (await fetchList<MembershipCost>(`${runPath(id)}/costs`, { order: "newest", limit })).items;

export const getTimeline = (id: string) => requestJson<Timeline>("GET", `${runPath(id)}/timeline`);

/** Fetches the credential and the commands with which a process joins this run. */
export const getTicket = (run: RunIdentity) => readRun(run, (path) => requestJson<Ticket>("POST", `${path}/ticket`));

export const makeCheckpoint = (run: RunIdentity) =>
  changeRun(run, (path) => requestJson<Schemas["CheckpointInfo"]>("POST", `${path}/checkpoints`));

export const setWorkerCount = (run: RunIdentity, workers: number) =>
  changeRun(run, (path) => requestJson<Run>("PUT", `${path}/scale`, { body: { workers } }));

export const startWorker = (run: RunIdentity, provider: string, device: Device) =>
  changeRun(run, (path) => requestJson<Worker>("POST", `${path}/workers`, { body: { provider, device } }));

export const getWorkerLogs = async (id: string, worker: number) =>
  (await requestJson<Page<string>>("GET", `${runPath(id)}/workers/${worker}/logs`)).items;

/** Returns a worker's latest `limit` samples of statistics, oldest first. */
export async function getLatestStats(id: string, worker: number, limit: number): Promise<StatsSample[]> {
  const page = await fetchList<StatsSample>(`${runPath(id)}/workers/${worker}/stats`, { order: "newest", limit });
  return page.items.reverse();
}

async function download(run: RunIdentity, route: string, fileName: string, query?: Query): Promise<void> {
  saveFile(await readRun(run, (path) => fetchFile(`${path}/${route}`, query)), `${run.id}-${fileName}`);
}

export const downloadModel = (run: RunIdentity, at?: "last") =>
  download(run, "model.zip", at ? "last-model.zip" : "model.zip", { at });

export const downloadWeights = (run: RunIdentity, at: "last" | "best") =>
  download(run, "model.safetensors", `${at}.safetensors`, { at });

export const downloadCheckpoint = (run: RunIdentity, step: number) =>
  download(run, `checkpoints/${step}`, `${step}.checkpoint`);

export const downloadHistory = (run: RunIdentity) => download(run, "history.csv", "history.csv");

export const downloadValidations = (run: RunIdentity) =>
  download(run, "history.csv", "history-with-validations.csv", { validations: "true" });

/** Returns predictions as CSV. The form holds the file, its reading options, and the columns to `keep`. */
export async function predict(
  run: RunIdentity,
  form: FormData,
  options: Parameters<typeof upload>[2],
): Promise<{ csv: Blob; warnings: string[] }> {
  const response = await readRun(run, (path) => upload(`${path}/predict`, form, options));
  const warnings = (response.headers.get("Shoal-Warnings") ?? "").split(",").filter(Boolean);
  return { csv: await response.blob(), warnings: warnings.map(decodeURIComponent) };
}
