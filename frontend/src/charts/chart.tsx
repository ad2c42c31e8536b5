// A live chart: its lines, their values under the pointer, and the membership markers.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { StepRange } from "../api/run-routes";
import type { Snapshot } from "../api/types";
import * as format from "../format";
import type { Points } from "../live/curve";
import { Card } from "../ui/card";
import { Markers } from "./markers";
import { Plot } from "./plot";
import { LOG, type Scale } from "./scales";
import { smoothed } from "./smoothing";
import { within } from "./window";

/** What a chart is, apart from its data. */
export interface ChartKind {
  title: string;
  /** A `noisy` line follows the smoothing. */
  lines: readonly { label: string; colour: string; noisy?: boolean }[];
  scale: Scale;
  /** Whether its values span magnitudes, so that a log scale applies. */
  loggable?: boolean;
  value: (value: number | undefined) => string;
}

export interface Look {
  smoothing: number;
  log: boolean;
  bands: boolean;
  markers: boolean;
}

interface Props {
  kind: ChartKind;
  /** One for each of the kind's lines. */
  data: readonly Points[];
  range: StepRange;
  look: Look;
  snapshots: readonly Snapshot[];
  whenEmpty: string;
  onSelect: (from: number, to: number) => void;
  onReset: () => void;
}

export function Chart({ kind, data, range, look, snapshots, whenEmpty, onSelect, onReset }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<Plot>(null);
  const select = useRef(onSelect);
  select.current = onSelect;
  const [hovered, setHovered] = useState<number | null>(null);
  const scale = look.log && kind.loggable ? LOG : kind.scale;
  const { from, to } = range;
  const { smoothing, bands } = look;
  const [first, second] = data;
  const lines = useMemo(
    () =>
      [first, second]
        .filter((points) => points !== undefined)
        .map((points, index) => smoothed(within(points, { from, to }), kind.lines[index]?.noisy ? smoothing : 0)),
    [kind, first, second, from, to, smoothing],
  );

  useLayoutEffect(() => {
    if (!host.current) return;
    const colours = kind.lines.map(({ colour }) => colour);
    const gestures = { onHover: setHovered, onSelect: (start: number, end: number) => select.current(start, end) };
    const made = (plot.current = new Plot(host.current, colours, scale, gestures));
    return () => made.destroy();
  }, [kind, scale]);
  useLayoutEffect(
    () => plot.current?.draw({ lines, range: { from, to }, bands }),
    [kind, scale, lines, from, to, bands],
  );

  const readings = lines.map((points) => nearest(points, hovered ?? Infinity));
  const reached = lines[0]?.steps.at(-1);
  const highest = kind.value(Math.max(...(lines[0]?.highs ?? [])));
  const description =
    reached === undefined ? whenEmpty : `${kind.title} up to step ${format.count(reached)}, at most ${highest}`;
  const pointedAt = hovered !== null && readings[0] && <span>step {format.count(readings[0].step)}</span>;
  return (
    <Card title={kind.title} class="chart" aside={pointedAt || (scale.log && <span>log scale</span>)}>
      <dl class="readings">
        {kind.lines.map(({ label, colour }, index) => {
          const { value, low, high } = readings[index] ?? {};
          const spread = hovered !== null && bands && index === 0 && low !== high;
          return (
            <div key={label} style={{ "--colour": `var(${colour})` }}>
              <dt>{label}</dt>
              <dd>{kind.value(value)}</dd>
              {spread && (
                <dd class="spread">
                  {kind.value(low)} to {kind.value(high)}
                </dd>
              )}
            </div>
          );
        })}
      </dl>
      <div class="plot" data-empty={reached === undefined} onDblClick={onReset}>
        <div ref={host} class="canvas" role="img" aria-label={description} />
        {reached === undefined ? <p>{whenEmpty}</p> : look.markers && <Markers snapshots={snapshots} range={range} />}
      </div>
    </Card>
  );
}

function nearest({ steps, values, lows, highs }: Points, target: number) {
  const index = steps.findIndex((step, at) => target <= (step + (steps[at + 1] ?? Infinity)) / 2);
  const step = steps[index];
  return step === undefined ? undefined : { step, value: values[index], low: lows[index], high: highs[index] };
}
