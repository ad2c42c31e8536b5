// Draws a dot for each run of a sweep, at its setting and its score.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { runLink } from "../../route";
import type { SweepAxis } from "./sweep-axis";

const HEIGHT = 280;
const INSET = { top: 14, right: 36, bottom: 28, left: 68 };
const MAX_LABEL_LENGTH = 14;
const CHARACTER_WIDTH = 6.5;

export interface SweepDot {
  id: string;
  /** The run's name, setting and score in words. */
  description: string;
  setting: unknown;
  score: number;
  colour: string;
  isWinner: boolean;
}

interface Props {
  label: string;
  dots: readonly SweepDot[];
  x: SweepAxis;
  y: SweepAxis;
}

export function SweepPlot({ label, dots, x, y }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  const [pointedId, setPointedId] = useState<string | null>(null);
  useLayoutEffect(() => {
    const resizeObserver = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (host.current) resizeObserver.observe(host.current);
    return () => resizeObserver.disconnect();
  }, []);
  const toX = (position: number) => INSET.left + position * (width - INSET.left - INSET.right);
  const toY = (position: number) => HEIGHT - INSET.bottom - position * (HEIGHT - INSET.top - INSET.bottom);
  const pointed = dots.find(({ id }) => id === pointedId) ?? dots.find(({ isWinner }) => isWinner);
  return (
    <div ref={host} class="sweep-plot">
      <svg width="100%" height={HEIGHT} role="group" aria-label={label}>
        {y.ticks.map(({ position, label }) => (
          <g key={position} transform={`translate(0 ${toY(position)})`} aria-hidden="true">
            <line x1={INSET.left - 10} x2="100%" />
            <text x={INSET.left - 16} dy="0.35em" text-anchor="end">
              {label}
            </text>
          </g>
        ))}
        {spacedLabels(x, toX).map(({ left, text }) => (
          <text key={left} x={left} y={HEIGHT - 6} text-anchor="middle" aria-hidden="true">
            {text}
          </text>
        ))}
        {width > 0 &&
          // The winners come last, so that no other dot covers them.
          dots
            .toSorted((a, b) => Number(a.isWinner) - Number(b.isWinner))
            .map(({ id, description, setting, score, colour, isWinner }) => (
              <g key={id} transform={`translate(${toX(x.position(setting))} ${toY(y.position(score))})`}>
                {isWinner && <circle class="winner-ring" r="10" />}
                <a
                  href={runLink(id)}
                  aria-label={description}
                  onPointerEnter={() => setPointedId(id)}
                  onPointerLeave={() => setPointedId(null)}
                  onFocus={() => setPointedId(id)}
                  onBlur={() => setPointedId(null)}
                >
                  <circle r="5.5" style={{ fill: `var(${colour})` }} />
                </a>
              </g>
            ))}
      </svg>
      <p>{pointed?.description ?? "Point at a dot to see its run."}</p>
    </div>
  );
}

/** Returns the labels of an axis's ticks, without those that would overlap the one before. */
function spacedLabels({ ticks }: SweepAxis, toX: (position: number) => number): { left: number; text: string }[] {
  let freeFrom = -Infinity;
  return ticks.flatMap(({ position, label }) => {
    const text = label.length > MAX_LABEL_LENGTH ? `${label.slice(0, MAX_LABEL_LENGTH - 1)}…` : label;
    const left = toX(position);
    const halfWidth = ((text.length + 2) * CHARACTER_WIDTH) / 2;
    if (left - halfWidth < freeFrom) return [];
    freeFrom = left + halfWidth;
    return { left, text };
  });
}
