// Calls the data set routes, and polls a conversion until it has produced its data set.
import { delay } from "../delay";
import { fetchAllItems } from "./pagination";
import { listRuns } from "./routes";
import { ApiError, request, requestJson, upload } from "./transport";
import type { Conversion, Dataset, Preview, ReadingOptions, Run } from "./types";

const ASYNC_HEADERS = { Prefer: "respond-async" };
const FIRST_POLL_MS = 50;
const MAX_POLL_MS = 500;
/** How long a conversion's polls may keep failing before it is given up. */
const MAX_SILENCE_MS = 60_000;
/** The statuses with which a proxy says that it could not reach the server. */
const GATEWAY_STATUSES = [502, 503, 504];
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

/** One of a data set's images as a PNG in base64, with its class or target. */
export interface PreviewImage {
  png: string;
  label: string | null;
}

/** Fetches a data set's first images. The list is empty if it has none. */
export const getImages = async (id: string) =>
  (await requestJson<{ items: PreviewImage[] }>("GET", `${datasetPath(id)}/images`)).items;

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

/** Polls, with backoff, until a conversion has produced its data set. A poll that is lost is repeated. */
async function waitForConversion(first: Response, { onStage, signal }: ConversionObserver): Promise<Dataset> {
  let body = (await first.json()) as Dataset | Conversion;
  let answeredAt = performance.now();
  try {
    for (let pauseMs = FIRST_POLL_MS; ; pauseMs = Math.min(pauseMs * 2, MAX_POLL_MS)) {
      signal.throwIfAborted();
      if (!("progress" in body)) return body;
      onStage(body);
      await delay(pauseMs);
      try {
        body = await requestJson<Dataset | Conversion>("GET", datasetPath(body.id));
        answeredAt = performance.now();
      } catch (error) {
        const wasLost = !(error instanceof ApiError) || GATEWAY_STATUSES.includes(error.status);
        if (!wasLost || performance.now() - answeredAt > MAX_SILENCE_MS) throw error;
      }
    }
  } catch (error) {
    // The caller never learns this id, so the data set is deleted here. The original error is the one to report.
    await deleteDataset(body.id).catch(() => undefined);
    throw error;
  }
}
