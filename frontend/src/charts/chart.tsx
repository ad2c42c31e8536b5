// A live chart: its lines, their values under the pointer, and the membership markers.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Snapshot } from "../api/types";
import * as format from "../format";
import type { Points } from "../live/curve";
import { Card } from "../ui/card";
import { Markers } from "./markers";
import { type LineStyle, Plot, type Scale } from "./plot";

/** What a chart is, apart from its data. */
export interface ChartKind {
  title: string;
  lines: readonly (LineStyle & { label: string })[];
  scale: Scale;
  value: (value: number | undefined) => string;
}

interface Props {
  kind: ChartKind;
  /** One for each of the kind's lines. A new array redraws the chart. */
  data: readonly Points[];
  /** The right end of the axis. */
  lastStep: number;
  snapshots: readonly Snapshot[];
  whenEmpty: string;
}

export function Chart({ kind, data, lastStep, snapshots, whenEmpty }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<Plot>(null);
  const [hovered, setHovered] = useState<number | null>(null);

  useLayoutEffect(() => {
    if (!host.current) return;
    const made = (plot.current = new Plot(host.current, kind.lines, kind.scale, setHovered));
    return () => made.destroy();
  }, [kind]);
  useLayoutEffect(() => plot.current?.draw(data, lastStep), [kind, data, lastStep]);

  const readings = data.map((points) => nearest(points, hovered ?? Infinity));
  const reached = data[0]?.steps.at(-1);
  const description = reached === undefined ? whenEmpty : `${kind.title} up to step ${format.count(reached)}`;
  const pointedAt = hovered !== null && readings[0] && <span>step {format.count(readings[0].step)}</span>;
  return (
    <Card title={kind.title} class="chart" aside={pointedAt}>
      <dl class="readings">
        {kind.lines.map(({ label, colour }, index) => (
          <div key={label} style={{ "--colour": `var(${colour})` }}>
            <dt>{label}</dt>
            <dd>{kind.value(readings[index]?.value)}</dd>
          </div>
        ))}
      </dl>
      <div class="plot" data-empty={reached === undefined}>
        <div ref={host} class="canvas" role="img" aria-label={description} />
        {reached === undefined ? <p>{whenEmpty}</p> : <Markers snapshots={snapshots} lastStep={lastStep} />}
      </div>
    </Card>
  );
}

function nearest({ steps, values }: Points, target: number): { step: number; value: number } | undefined {
  const index = steps.findIndex((step, at) => target <= (step + (steps[at + 1] ?? Infinity)) / 2);
  const [step, value] = [steps[index], values[index]];
  return step === undefined || value === undefined ? undefined : { step, value };
}
