// Calls the data set routes, and polls a conversion until it has produced its data set.
import { delay } from "../delay";
import { fetchAllItems } from "./pagination";
import { listRuns } from "./routes";
import { request, requestJson, upload } from "./transport";
import type { Conversion, Dataset, Preview, ReadingOptions, Run } from "./types";

const ASYNC_HEADERS = { Prefer: "respond-async" };
const FIRST_POLL_MS = 50;
const MAX_POLL_MS = 500;
const RUNS_PER_REQUEST = 100;

/** The current phase of an upload or a conversion, and its progress. */
export interface ConversionStage {
  state: "uploading" | Conversion["state"];
  /** The fraction of this stage that is done, from 0 to 1. */
  progress: number;
}

/** The callback and the abort signal with which a caller follows a conversion. */
export interface ConversionObserver {
  onStage: (stage: ConversionStage) => void;
  /** Aborting this signal cancels the conversion, and leaves nothing on the server. */
  signal: AbortSignal;
}

const datasetPath = (id: string) => `/datasets/${encodeURIComponent(id)}`;

/** Lists every data set, newest first. */
export const listDatasets = async () => (await fetchAllItems<Dataset>("/datasets")).toReversed();

export const getPreview = (id: string) => requestJson<Preview>("GET", `${datasetPath(id)}/preview`);

export const deleteDataset = (id: string) => request("DELETE", datasetPath(id));

/** Lists the runs that train or validate on a data set, including those that have ended. */
export async function listRunsUsing({ id, created_at }: Dataset): Promise<Run[]> {
  const runs: Run[] = [];
  let after: number | undefined;
  do {
    const { items, next } = await listRuns(RUNS_PER_REQUEST, after);
    runs.push(...items.filter(({ spec }) => spec.dataset === id || spec.validation?.dataset === id));
    // The newest come first, and a run that is older than the data set cannot use it.
    if (items.some((run) => Date.parse(run.created_at) < Date.parse(created_at))) break;
    after = next ?? undefined;
  } while (after !== undefined);
  return runs;
}

/** Fetches a data set, and throws if it is still being converted. */
export async function getDataset(id: string): Promise<Dataset> {
  const response = await request("GET", datasetPath(id));
  if (response.status === 202) throw new Error("the data set is still being converted");
  return (await response.json()) as Dataset;
}

/** Uploads a file, and resolves once the server has converted it. */
export async function uploadDataset(form: FormData, observer: ConversionObserver): Promise<Dataset> {
  const onProgress = (progress: number) => observer.onStage({ state: "uploading", progress });
  onProgress(0);
  return waitForConversion(
    await upload("/datasets", form, { headers: ASYNC_HEADERS, onProgress, signal: observer.signal }),
    observer,
  );
}

/** Converts a data set's file again with changed options, which creates a new data set. */
export async function rereadDataset(
  id: string,
  options: ReadingOptions,
  observer: ConversionObserver,
): Promise<Dataset> {
  observer.onStage({ state: "converting", progress: 0 });
  return waitForConversion(
    await request("POST", `${datasetPath(id)}/reread`, { body: options, headers: ASYNC_HEADERS }),
    observer,
  );
}

/** Polls, with backoff, until a conversion has produced its data set. */
async function waitForConversion(first: Response, { onStage, signal }: ConversionObserver): Promise<Dataset> {
  let body = (await first.json()) as Dataset | Conversion;
  try {
    for (let pauseMs = FIRST_POLL_MS; ; pauseMs = Math.min(pauseMs * 2, MAX_POLL_MS)) {
      signal.throwIfAborted();
      if (!("progress" in body)) return body;
      onStage(body);
      await delay(pauseMs);
      body = await requestJson<Dataset | Conversion>("GET", datasetPath(body.id));
    }
  } catch (error) {
    // The caller never learns this id, so the data set is deleted here. The original error is the one to report.
    await deleteDataset(body.id).catch(() => undefined);
    throw error;
  }
}
