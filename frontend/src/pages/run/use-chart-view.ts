// Works out what all of a run's charts share: the range of steps, the options, the markers, and when to load again.
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { ForkPoint } from "../../api/types";
import type { ChartView } from "../../charts/chart";
import { chartEvents, forkEvent } from "../../charts/membership";
import { clampRange } from "../../charts/zoom";
import type { RunHistory } from "../../live/history";
import type { SeriesRequest } from "../../live/series-loader";
import { useChartOptions, useZoom } from "./view-params";

const RELOAD_MS = 1_000;

export interface RunChartView extends ChartView {
  runId: string;
  lastStep: number;
  isZoomed: boolean;
  request: SeriesRequest;
}

export function useChartView(runId: string, history: RunHistory, forkPoint: ForkPoint | null = null): RunChartView {
  const [zoom, setZoom] = useZoom();
  const [options] = useChartOptions();
  const { snapshots, rewinds, revision } = history;
  // The stream sends only what is stored, so its position says when the series have more.
  const storedStep = Math.min(history.lastStep, useThrottled(history.lastStep));
  const validatedStep = useThrottled(history.latest.validation?.step ?? 0);
  const lastStep = Math.max(1, storedStep);
  const { from, to } = zoom ?? { from: 0, to: lastStep };
  const version = `${Math.min(to, storedStep)} ${Math.min(to, validatedStep)}`;
  const request = useMemo(() => ({ range: { from, to }, revision, version }), [from, to, revision, version]);
  const events = useMemo(
    () => [...(forkPoint ? [forkEvent(forkPoint)] : []), ...chartEvents(snapshots, rewinds)],
    [forkPoint, snapshots, rewinds],
  );
  return {
    runId,
    lastStep,
    isZoomed: zoom !== null,
    request,
    range: request.range,
    options,
    events,
    onSelect: (start, end) => setZoom(clampRange(start, end, lastStep)),
    onReset: () => setZoom(null),
  };
}

/** Follows a value, with at most one change in each `RELOAD_MS`. */
function useThrottled(value: number): number {
  const [shown, setShown] = useState(value);
  const changedAt = useRef(-Infinity);
  useEffect(() => {
    if (value === shown) return;
    const apply = () => {
      changedAt.current = performance.now();
      setShown(value);
    };
    const timer = setTimeout(apply, Math.max(0, changedAt.current + RELOAD_MS - performance.now()));
    return () => clearTimeout(timer);
  }, [value, shown]);
  return shown;
}
