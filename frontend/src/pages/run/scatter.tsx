// Plots a regression's predictions against the actual values. A perfect model's points lie on the diagonal.
import * as format from "../../format";

const SIDE = 280;
const MARGIN = { left: 70, top: 8, right: 28, bottom: 40 };

/** Each point is a pair of an actual and a predicted value. */
export function Scatter({ points }: { points: readonly (readonly number[])[] }) {
  const values = points.flat();
  const padding = (Math.max(...values) - Math.min(...values)) * 0.04 || 1;
  const low = Math.min(...values) - padding;
  const high = Math.max(...values) + padding;
  const toPixels = (value = 0) => ((value - low) / (high - low)) * SIDE;
  const { left, top, right, bottom } = MARGIN;
  const ticks = roundTicks(low, high);
  const short = ticks.map(format.compact);
  const labels =
    new Set(short).size === ticks.length ? short : ticks.map((tick) => String(Number(tick.toPrecision(9))));
  return (
    <svg
      class="scatter"
      viewBox={`${-left} ${-top} ${left + SIDE + right} ${top + SIDE + bottom}`}
      role="img"
      aria-label={`Predicted against actual, for ${format.plural(points.length, "row")}`}
    >
      {ticks.map((tick, index) => (
        <g key={tick}>
          <path class="rule" d={`M${toPixels(tick)} 0V${SIDE}M0 ${SIDE - toPixels(tick)}H${SIDE}`} />
          <text x={toPixels(tick)} y={SIDE + 16} text-anchor="middle">
            {labels[index]}
          </text>
          <text x={-8} y={SIDE - toPixels(tick) + 4} text-anchor="end">
            {labels[index]}
          </text>
        </g>
      ))}
      <path class="diagonal" d={`M0 ${SIDE}L${SIDE} 0`} />
      {points.map(([actual, predicted], index) => (
        <circle key={index} cx={toPixels(actual)} cy={SIDE - toPixels(predicted)} r={3}>
          <title>{`actual ${format.decimal(actual)}, predicted ${format.decimal(predicted)}`}</title>
        </circle>
      ))}
      <text x={SIDE / 2} y={SIDE + 35} text-anchor="middle">
        actual
      </text>
      <text transform={`translate(${12 - left} ${SIDE / 2}) rotate(-90)`} text-anchor="middle">
        predicted
      </text>
    </svg>
  );
}

function roundTicks(low: number, high: number): number[] {
  const roughGap = (high - low) / 6;
  const power = 10 ** Math.floor(Math.log10(roughGap));
  const gap = power * ([1, 2, 5].find((digit) => digit * power >= roughGap) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}
