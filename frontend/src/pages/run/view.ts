// What a run's link says about its view: the zoom, the charts' look, and the worker or snapshot that is picked.
import type { StepRange } from "../../api/run-routes";
import type { Look } from "../../charts/chart";
import { useViewParams } from "../../route";

export const MOST_SMOOTHING = 0.95;

/** Anyone may edit a link, so a value that makes no sense is as good as none. */
function wholeNumber(text: string | null): number | null {
  return text !== null && /^\d{1,15}$/.test(text) ? Number(text) : null;
}

export function usePicked(key: "worker" | "snapshot"): [number | null, (picked: number | null) => void] {
  const [params, change] = useViewParams();
  return [wholeNumber(params.get(key)), (picked) => change({ [key]: picked })];
}

export function useZoom(): [StepRange | null, (zoom: StepRange | null) => void] {
  const [params, change] = useViewParams();
  const [from, to] = [wholeNumber(params.get("from")), wholeNumber(params.get("to"))];
  return [
    from !== null && to !== null && from < to ? { from, to } : null,
    (zoom) => change({ from: zoom?.from, to: zoom?.to }),
  ];
}

export function useLook(): [Look, (changes: Partial<Look>) => void] {
  const [params, change] = useViewParams();
  const look = {
    smoothing: Math.min(MOST_SMOOTHING, Math.max(0, Number(params.get("smooth")) || 0)),
    log: params.get("log") === "1",
    bands: params.get("bands") !== "0",
    markers: params.get("markers") !== "0",
  };
  function set(changes: Partial<Look>) {
    const { smoothing, log, bands, markers } = { ...look, ...changes };
    change({ smooth: smoothing || null, log: log ? 1 : null, bands: bands ? null : 0, markers: markers ? null : 0 });
  }
  return [look, set];
}
