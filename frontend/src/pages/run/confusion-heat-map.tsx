// Draws a confusion matrix that has too many classes for its counts to fit, and lists its worst cells.
import { useMemo, useState } from "preact/hooks";
import * as format from "../../format";
import { ConfusedPairs } from "./confused-pairs";

const SHADES = 10;
const MAX_PAIRS = 50;

interface Cell {
  actual: number;
  predicted: number;
  count: number;
  /** The count as a fraction of the actual class's rows. */
  fraction: number;
}

interface Props {
  classes: readonly string[];
  /** The cells, with a row for each actual class. */
  cells: readonly (readonly Cell[])[];
}

export function HeatMap({ classes, cells }: Props) {
  const [pointed, setPointed] = useState<{ row: number; column: number }>();
  const filled = useMemo(() => cells.flat().filter(({ count }) => count > 0), [cells]);
  const shades = useMemo(() => drawShades(filled), [filled]);
  const pairs = filled
    .filter(({ actual, predicted }) => actual !== predicted)
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_PAIRS)
    .map((cell) => ({
      actual: classes[cell.actual] ?? "",
      predicted: classes[cell.predicted] ?? "",
      rows: cell.count,
    }));
  const names = classes.map((name, index) => (
    <span key={index} title={name}>
      {name}
    </span>
  ));
  const cell = pointed && cells[pointed.row]?.[pointed.column];

  function point(event: PointerEvent & { currentTarget: SVGSVGElement }) {
    const { left, top, width } = event.currentTarget.getBoundingClientRect();
    const side = width / classes.length;
    setPointed({ row: Math.floor((event.clientY - top) / side), column: Math.floor((event.clientX - left) / side) });
  }
  return (
    <>
      <div class="heat-map">
        <div class="matrix-frame" tabIndex={0} role="group" aria-label="Confusion">
          <div class="heat-map-grid" style={{ "--classes": classes.length }}>
            <div class="corner">
              actual&nbsp;↓
              <br />
              predicted&nbsp;→
            </div>
            <div class="predicted">{names}</div>
            <div class="actual">{names}</div>
            <svg
              viewBox={`0 0 ${classes.length} ${classes.length}`}
              role="img"
              aria-label="Confusion matrix: actual classes down, and predicted ones across"
              onPointerMove={point}
              onPointerDown={point}
            >
              {shades}
            </svg>
          </div>
        </div>
        <p class="muted">
          {cell
            ? `${format.plural(cell.count, "row")} of ${classes[cell.actual] ?? ""} (${format.percent(cell.fraction)}) ` +
              `predicted as ${classes[cell.predicted] ?? ""}`
            : `Point at a cell to read it. Scroll for any of the ${classes.length} classes that do not fit.`}
        </p>
      </div>
      <ConfusedPairs pairs={pairs} />
    </>
  );
}

/** Draws one SVG path for each shade, because a hundred classes make ten thousand cells. */
function drawShades(cells: readonly Cell[]) {
  const path = (correct: boolean, shade: number) =>
    cells
      .filter(({ actual, predicted }) => (actual === predicted) === correct)
      .filter(({ fraction }) => Math.ceil(Math.sqrt(fraction) * SHADES) === shade)
      .map(({ actual, predicted }) => `M${predicted} ${actual}h1v1h-1z`)
      .join("");
  return [true, false].flatMap((correct) =>
    Array.from({ length: SHADES }, (_, shade) => (
      <path
        key={`${String(correct)} ${shade}`}
        data-correct={correct}
        opacity={(shade + 1) / SHADES}
        d={path(correct, shade + 1)}
      />
    )),
  );
}
