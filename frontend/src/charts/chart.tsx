// Shows a live chart, with its lines, their values under the pointer, and the membership markers.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { StepRange } from "../api/run-routes";
import type { Snapshot } from "../api/types";
import * as format from "../format";
import type { CurvePoints } from "../live/curve";
import { Card } from "../ui/card";
import { Markers } from "./markers";
import { Plot } from "./plot";
import { LOG_SCALE, type Scale } from "./scales";
import { smoothed } from "./smoothing";
import { pointsInRange } from "./zoom";

/** Everything that defines a chart, apart from its data. */
export interface ChartDefinition {
  title: string;
  /** The chart's lines. Smoothing applies only to those that are marked `noisy`. */
  lines: readonly { label: string; colour: string; noisy?: boolean }[];
  scale: Scale;
  /** Whether the values span orders of magnitude, so that the log scale switch applies to this chart. */
  supportsLog?: boolean;
  value: (value: number | undefined) => string;
}

/** The display options that all of a run's charts share. */
export interface ChartOptions {
  smoothing: number;
  log: boolean;
  bands: boolean;
  markers: boolean;
}

export interface ChartProps {
  definition: ChartDefinition;
  /** The points of each of the definition's lines, in the same order. */
  data: readonly CurvePoints[];
  range: StepRange;
  options: ChartOptions;
  snapshots: readonly Snapshot[];
  emptyText: string;
  onSelect: (from: number, to: number) => void;
  onReset: () => void;
}

export function Chart({ definition, data, range, options, snapshots, emptyText, onSelect, onReset }: ChartProps) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<Plot>(null);
  const select = useRef(onSelect);
  select.current = onSelect;
  const [hovered, setHovered] = useState<number | null>(null);
  const scale = options.log && definition.supportsLog ? LOG_SCALE : definition.scale;
  const { from, to } = range;
  const { smoothing, bands } = options;
  const [first, second] = data;
  const lines = useMemo(
    () =>
      [first, second]
        .filter((points) => points !== undefined)
        .map((points, index) =>
          smoothed(pointsInRange(points, { from, to }), definition.lines[index]?.noisy ? smoothing : 0),
        ),
    [definition, first, second, from, to, smoothing],
  );

  useLayoutEffect(() => {
    if (!host.current) return;
    const colours = definition.lines.map(({ colour }) => colour);
    const callbacks = { onHover: setHovered, onSelect: (start: number, end: number) => select.current(start, end) };
    const created = new Plot(host.current, colours, scale, callbacks);
    plot.current = created;
    return () => created.destroy();
  }, [definition, scale]);
  useLayoutEffect(
    () => plot.current?.draw({ lines, range: { from, to }, bands }),
    [definition, scale, lines, from, to, bands],
  );

  const readings = lines.map((points) => nearestPoint(points, hovered ?? Infinity));
  const lastStep = lines[0]?.steps.at(-1);
  const highest = definition.value(Math.max(...(lines[0]?.highs ?? [])));
  const description =
    lastStep === undefined ? emptyText : `${definition.title} up to step ${format.count(lastStep)}, at most ${highest}`;
  const hoveredLabel = hovered !== null && readings[0] && <span>step {format.count(readings[0].step)}</span>;
  return (
    <Card title={definition.title} class="chart" aside={hoveredLabel || (scale.log && <span>log scale</span>)}>
      <dl class="readings">
        {definition.lines.map(({ label, colour }, index) => {
          const { value, low, high } = readings[index] ?? {};
          const spread = hovered !== null && bands && index === 0 && low !== high;
          return (
            <div key={label} style={{ "--colour": `var(${colour})` }}>
              <dt>{label}</dt>
              <dd>{definition.value(value)}</dd>
              {spread && (
                <dd class="spread">
                  {definition.value(low)} to {definition.value(high)}
                </dd>
              )}
            </div>
          );
        })}
      </dl>
      <div class="plot" data-empty={lastStep === undefined} onDblClick={onReset}>
        <div ref={host} class="canvas" role="img" aria-label={description} />
        {lastStep === undefined ? (
          <p>{emptyText}</p>
        ) : (
          options.markers && <Markers snapshots={snapshots} range={range} />
        )}
      </div>
    </Card>
  );
}

function nearestPoint({ steps, values, lows, highs }: CurvePoints, target: number) {
  const index = steps.findIndex((step, position) => target <= (step + (steps[position + 1] ?? Infinity)) / 2);
  const step = steps[index];
  return step === undefined ? undefined : { step, value: values[index], low: lows[index], high: highs[index] };
}
