// Shows the controls that all of a run's charts share. The buttons let a keyboard or a phone zoom without dragging.
import type { StepRange } from "../../api/run-routes";
import { panRange, zoomRange } from "../../charts/zoom";
import * as format from "../../format";
import { MAX_SMOOTHING, useChartOptions, useZoom } from "./view-params";

const SWITCHES = { log: "Log scale", bands: "Min–max", markers: "Markers" };

export function ChartControls({ range, lastStep }: { range: StepRange; lastStep: number }) {
  const [zoom, setZoom] = useZoom();
  const [chartOptions, setChartOptions] = useChartOptions();
  const rangeButton = (label: string, symbol: string, next: StepRange | null) => (
    <button class="small" aria-label={label} title={label} onClick={() => setZoom(next)}>
      {symbol}
    </button>
  );
  return (
    <div class="chart-controls" role="group" aria-label="Chart controls">
      <div class="control-group">
        {rangeButton("Earlier steps", "‹", panRange(range, -0.5, lastStep))}
        {rangeButton("Zoom out", "−", zoomRange(range, 2, lastStep))}
        {rangeButton("Zoom in", "+", zoomRange(range, 0.5, lastStep))}
        {rangeButton("Later steps", "›", panRange(range, 0.5, lastStep))}
      </div>
      <p class="muted">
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
          max={MAX_SMOOTHING}
          step={0.05}
          value={chartOptions.smoothing}
          onInput={(event) => setChartOptions({ smoothing: event.currentTarget.valueAsNumber })}
        />
      </label>
      <div class="control-group">
        {(Object.keys(SWITCHES) as (keyof typeof SWITCHES)[]).map((key) => (
          <button
            key={key}
            class="small"
            aria-pressed={chartOptions[key]}
            onClick={() => setChartOptions({ [key]: !chartOptions[key] })}
          >
            {SWITCHES[key]}
          </button>
        ))}
      </div>
    </div>
  );
}
