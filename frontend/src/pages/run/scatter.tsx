// Plots a regression's predictions against the actual values. A perfect model's points lie on the diagonal.
import * as format from "../../format";
import { formatWithin, scatterTicks } from "./scatter-ticks";

const SIDE = 280;
const MARGIN = { top: 8, bottom: 40 };
/** The width of a digit of a tick's label, in the units of the view box. */
const DIGIT_WIDTH = 6.6;
/** The room for the title of the vertical axis, and for the gap between a label and the plot. */
const TITLE_WIDTH = 30;

interface Props {
  /** Each point is a pair of an actual and a predicted value. */
  points: readonly (readonly number[])[];
  /** The number of validation rows, of which the points may be a sample. */
  rows: number;
}

export function Scatter({ points, rows }: Props) {
  const values = points.flat();
  const padding = (Math.max(...values) - Math.min(...values)) * 0.04 || Math.abs(values[0] ?? 0) * 0.04 || 1;
  const low = Math.min(...values) - padding;
  const high = Math.max(...values) + padding;
  const toPixels = (value = 0) => ((value - low) / (high - low)) * SIDE;
  const { ticks, labels } = scatterTicks(low, high);
  const labelWidth = Math.max(...labels.map(({ length }) => length)) * DIGIT_WIDTH;
  // Long labels would overlap along the horizontal axis, so it has only some of them.
  const labelStride = Math.ceil(((labelWidth + DIGIT_WIDTH) * (ticks.length + 1)) / SIDE);
  const { top, bottom } = MARGIN;
  const left = labelWidth + TITLE_WIDTH;
  const right = labelWidth / 2;
  const precise = (value = 0) => formatWithin(value, (high - low) / 1000);
  return (
    <figure class="scatter">
      <svg
        viewBox={`${-left} ${-top} ${left + SIDE + right} ${top + SIDE + bottom}`}
        role="img"
        aria-label={`Predicted against actual, for ${format.plural(points.length, "row")}`}
      >
        {ticks.map((tick, index) => (
          <g key={tick}>
            <path class="rule" d={`M${toPixels(tick)} 0V${SIDE}M0 ${SIDE - toPixels(tick)}H${SIDE}`} />
            <text x={toPixels(tick)} y={SIDE + 16} text-anchor="middle">
              {index % labelStride === 0 && labels[index]}
            </text>
            <text x={-8} y={SIDE - toPixels(tick) + 4} text-anchor="end">
              {labels[index]}
            </text>
          </g>
        ))}
        <path class="diagonal" d={`M0 ${SIDE}L${SIDE} 0`} />
        {points.map(([actual, predicted], index) => (
          <circle key={index} cx={toPixels(actual)} cy={SIDE - toPixels(predicted)} r={3}>
            <title>{`actual ${precise(actual)}, predicted ${precise(predicted)}`}</title>
          </circle>
        ))}
        <text x={SIDE / 2} y={SIDE + 35} text-anchor="middle">
          actual
        </text>
        <text transform={`translate(${12 - left} ${SIDE / 2}) rotate(-90)`} text-anchor="middle">
          predicted
        </text>
      </svg>
      {points.length < rows && (
        <figcaption class="muted">
          {format.count(points.length)} of the {format.count(rows)} validation rows, evenly spaced. The scores are of
          them all.
        </figcaption>
      )}
    </figure>
  );
}
