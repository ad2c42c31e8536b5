// The controls that all of a run's charts share. The buttons do for a keyboard or a phone what dragging does.
import type { StepRange } from "../../api/run-routes";
import { scaled, shifted } from "../../charts/window";
import * as format from "../../format";
import { MOST_SMOOTHING, useLook, useZoom } from "./view";

const SWITCHES = { log: "Log scale", bands: "Min–max", markers: "Markers" };

export function ChartControls({ range, lastStep }: { range: StepRange; lastStep: number }) {
  const [zoom, setZoom] = useZoom();
  const [look, setLook] = useLook();
  const move = (label: string, sign: string, next: StepRange | null) => (
    <button class="small" aria-label={label} title={label} onClick={() => setZoom(next)}>
      {sign}
    </button>
  );
  return (
    <div class="chart-controls" role="group" aria-label="Chart controls">
      <div class="joined">
        {move("Earlier steps", "‹", shifted(range, -0.5, lastStep))}
        {move("Zoom out", "−", scaled(range, 2, lastStep))}
        {move("Zoom in", "+", scaled(range, 0.5, lastStep))}
        {move("Later steps", "›", shifted(range, 0.5, lastStep))}
      </div>
      <p class="soft">
        {zoom ? (
          <>
            Steps {format.count(zoom.from)} to {format.count(zoom.to)}
            <button class="small quiet" onClick={() => setZoom(null)}>
              Show all steps
            </button>
          </>
        ) : (
          <span class="with-pointer">Drag across a chart to zoom</span>
        )}
      </p>
      <label class="slider">
        Smoothing
        <input
          type="range"
          min={0}
          max={MOST_SMOOTHING}
          step={0.05}
          value={look.smoothing}
          onInput={(event) => setLook({ smoothing: event.currentTarget.valueAsNumber })}
        />
      </label>
      <div class="joined">
        {(Object.keys(SWITCHES) as (keyof typeof SWITCHES)[]).map((key) => (
          <button key={key} class="small" aria-pressed={look[key]} onClick={() => setLook({ [key]: !look[key] })}>
            {SWITCHES[key]}
          </button>
        ))}
      </div>
    </div>
  );
}
