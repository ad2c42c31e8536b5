// Shows a chart, with its lines, their values under the pointer, and the markers.
import type { ComponentChildren, Ref } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Series, StepRange } from "../api/run-routes";
import * as format from "../format";
import { Card } from "../ui/card";
import { buildLine, describeSource, isPoint, type Line, readingAt } from "./line";
import { GapMarks, Markers } from "./markers";
import type { ChartEvent } from "./membership";
import { Plot } from "./plot";
import { LOG_SCALE, type Scale } from "./scales";

/** Everything that defines a chart, apart from its data. */
export interface ChartDefinition {
  title: string;
  /** The chart's lines, each with the name of its series. Smoothing applies only to those that are marked `noisy`. */
  lines: readonly { metric: string; label: string; colour: string; noisy?: boolean }[];
  scale: Scale;
  /** Whether the values span orders of magnitude, so that the log scale switch applies to this chart. */
  supportsLog?: boolean;
  /** Formats a value of a line whose values lie within `spread` of each other. */
  value: (value: number, spread: number) => string;
}

/** The display options that all of a run's charts share. */
export interface ChartOptions {
  smoothing: number;
  log: boolean;
  bands: boolean;
  markers: boolean;
}

/** What all of a run's charts have in common. */
export interface ChartView {
  range: StepRange;
  options: ChartOptions;
  events: readonly ChartEvent[];
  onSelect: (from: number, to: number) => void;
  onReset: () => void;
}

interface Props {
  definition: ChartDefinition;
  /** The series of each of the definition's lines, in the same order, once they have been loaded. */
  data: readonly Series[] | undefined;
  view: ChartView;
  emptyText: string;
  /** A control to show opposite the title. */
  control?: ComponentChildren;
  plotRef?: Ref<HTMLDivElement>;
}

export function Chart({ definition, data, view, emptyText, control, plotRef }: Props) {
  const { range, options, events, onSelect, onReset } = view;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<Plot>(null);
  const select = useRef(onSelect);
  select.current = onSelect;
  const [hovered, setHovered] = useState<number | null>(null);
  const { from, to } = range;
  const { smoothing, bands } = options;
  const lines = useMemo(
    () =>
      (data ?? []).map((one, index) => buildLine(one, { from, to }, definition.lines[index]?.noisy ? smoothing : 0)),
    [definition, data, from, to, smoothing],
  );
  // A log scale would hide negative values.
  const canBeLog = definition.supportsLog && lines.every(({ points }) => points.every(({ min }) => min >= 0));
  const scale = options.log && canBeLog ? LOG_SCALE : definition.scale;
  const isEmpty = lines.every(({ points, gaps }) => points.length + gaps.length === 0);

  useLayoutEffect(() => {
    if (!host.current || isEmpty) return;
    const colours = definition.lines.map(({ colour }) => colour);
    const callbacks = { onHover: setHovered, onSelect: (start: number, end: number) => select.current(start, end) };
    const created = new Plot(host.current, colours, scale, callbacks);
    plot.current = created;
    return () => {
      plot.current = null;
      created.destroy();
    };
  }, [definition, scale, isEmpty]);
  useLayoutEffect(
    () => plot.current?.draw({ lines, range: { from, to }, bands }),
    [definition, scale, lines, from, to, bands],
  );

  const [first] = lines;
  const formatters = useMemo(() => lines.map((line) => formatterOf(definition, line)), [definition, lines]);
  const [formatFirst = String] = formatters;
  const readings = lines.map((line) => readingAt(line, hovered));
  const [firstReading] = readings;
  const notes = [scale.log && "log scale", lines.some(({ isSmoothed }) => isSmoothed) && "smoothed line"];
  const aside = (
    <div class="chart-aside">
      <span>{notes.filter(Boolean).join(", ")}</span>
      {control}
    </div>
  );
  return (
    <Card title={definition.title} class="chart" aside={aside}>
      <dl class="readings">
        {definition.lines.map(({ label, colour }, index) => {
          const reading = readings[index];
          return (
            <div key={label} style={{ "--colour": `var(${colour})` }}>
              <dt>{label}</dt>
              <dd>{!reading ? "–" : isPoint(reading) ? formatters[index]?.(reading.mean) : "not finite"}</dd>
              <dd class="source">{reading && describeSource(reading)}</dd>
            </div>
          );
        })}
      </dl>
      <div class="plot" ref={plotRef} onDblClick={onReset}>
        <div
          ref={host}
          class="canvas"
          role="img"
          aria-label={(first && describeLine(definition.title, first, formatFirst)) ?? emptyText}
        />
        {isEmpty ? <p>{emptyText}</p> : <GapMarks gaps={lines.flatMap(({ gaps }) => gaps)} range={range} />}
        {!isEmpty && options.markers && <Markers events={events} range={range} />}
        {hovered !== null && firstReading && isPoint(firstReading) && firstReading.min !== firstReading.max && (
          <span class="spread">
            min {formatFirst(firstReading.min)}, max {formatFirst(firstReading.max)}
          </span>
        )}
      </div>
    </Card>
  );
}

function formatterOf({ value }: ChartDefinition, { points }: Line): (value: number) => string {
  const spread = Math.max(...points.map(({ max }) => max)) - Math.min(...points.map(({ min }) => min));
  return (number) => value(number, spread);
}

function describeLine(title: string, line: Line, formatValue: (value: number) => string): string | undefined {
  const last = readingAt(line, null);
  if (!last) return undefined;
  const parts = [
    `${title} up to step ${format.count(last.step)}`,
    line.gaps.length > 0 && `not finite in ${format.plural(line.gaps.length, "place")}`,
    line.points.length > 0 && `at most ${formatValue(Math.max(...line.points.map(({ max }) => max)))}`,
  ];
  return parts.filter(Boolean).join(", ");
}
