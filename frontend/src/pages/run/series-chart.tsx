// Shows a chart whose lines are loaded from the server's `series`.
import type { ComponentChildren, RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Chart, type ChartDefinition } from "../../charts/chart";
import { useSeries } from "../../live/use-series";
import type { RunChartView } from "./use-chart-view";

/** A lazy chart loads when it is this near to the screen, so that it is ready when it scrolls into view. */
const LOAD_MARGIN = "400px";

interface Props {
  definition: ChartDefinition;
  view: RunChartView;
  /** What the chart says when the whole run has no values for it. */
  emptyText: string;
  /** The worker whose series these are, if they are not the run's. */
  worker?: number;
  /** Whether the chart loads only while it is on the screen or near it. */
  lazy?: boolean;
  control?: ComponentChildren;
}

export function SeriesChart({ definition, view, emptyText, worker, lazy = false, control }: Props) {
  const plot = useRef<HTMLDivElement>(null);
  const isNear = useIsNearScreen(plot);
  const metrics = useMemo(() => definition.lines.map(({ metric }) => metric), [definition]);
  const { data, failed } = useSeries(view.runId, metrics, isNear || !lazy ? view.request : null, worker);
  const noValues = view.isZoomed && view.lastStep > 1 ? "No values in this range" : emptyText;
  const text = failed ? "It could not be loaded. Trying again…" : data ? noValues : "Loading…";
  return <Chart definition={definition} data={data} view={view} emptyText={text} control={control} plotRef={plot} />;
}

function useIsNearScreen(element: RefObject<HTMLElement | null>): boolean {
  const [isNear, setIsNear] = useState(false);
  useLayoutEffect(() => {
    const observer = new IntersectionObserver((entries) => setIsNear(entries.at(-1)?.isIntersecting ?? false), {
      rootMargin: LOAD_MARGIN,
    });
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, [element]);
  return isNear;
}
