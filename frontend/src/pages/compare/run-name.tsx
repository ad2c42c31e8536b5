// Shows a compared run's colour and name.
import type { ComparedRun } from "./compared-runs";

/** Returns the name of the CSS variable that holds a compared run's colour. */
export const seriesColour = (index: number) => `--series-${index + 1}`;

/** A long name is cut short, but never the id that tells it from its namesake. */
export function RunName({ comparedRun: { run, suffix }, index }: { comparedRun: ComparedRun; index: number }) {
  return (
    <span class="run-name" style={{ "--colour": `var(${seriesColour(index)})` }} title={run.name || run.id}>
      <span class="with-swatch">{run.name || run.id}</span>
      {suffix && <code> {suffix}</code>}
    </span>
  );
}
