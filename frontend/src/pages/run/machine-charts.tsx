// Charts the load and the memory of a worker's machine over the run's steps.
import { useMemo } from "preact/hooks";
import type { Worker } from "../../api/types";
import * as format from "../../format";
import type { RunHistory } from "../../live/history";
import { GPU_CHARTS, MACHINE_CHARTS } from "./chart-definitions";
import { SeriesChart } from "./series-chart";
import { useChartView } from "./use-chart-view";

export function MachineCharts({ runId, worker, history }: { runId: string; worker: Worker; history: RunHistory }) {
  const runView = useChartView(runId, history);
  const { machine } = worker;
  // A machine goes on reporting while no step is taken, so each report loads the series again.
  const request = useMemo(() => ({ ...runView.request, version: JSON.stringify(machine) }), [runView.request, machine]);
  const view = { ...runView, request };
  if (!machine) return null;
  const definitions = machine.gpu_load === null ? MACHINE_CHARTS : [...MACHINE_CHARTS, ...GPU_CHARTS];
  return (
    <>
      <h3>
        Its machine{" "}
        <span class="muted">
          last reported {format.percent(machine.cpu_load, 0)} of its CPU and {format.bytes(machine.memory_bytes)} of{" "}
          {format.bytes(machine.memory_total_bytes)} in use
        </span>{" "}
        {view.isZoomed && (
          <button class="small quiet" onClick={view.onReset}>
            Show all steps
          </button>
        )}
      </h3>
      <div class="chart-grid">
        {definitions.map((definition) => (
          <SeriesChart
            key={definition.title}
            definition={definition}
            view={view}
            worker={worker.id}
            emptyText="Nothing was reported"
          />
        ))}
      </div>
    </>
  );
}
