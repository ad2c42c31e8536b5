// Shows the server's warnings about a run's training data, such as a column that leaks the target.
import { useCallback } from "preact/hooks";
import { getDataset } from "../../api/dataset-routes";
import { nullIfNotFound } from "../../api/transport";
import { usePolled } from "../../ui/use-polled";
import { Warnings } from "../../ui/warnings";

/** Renders nothing once the data set has been deleted. */
export function DataWarnings({ dataset }: { dataset: string }) {
  const load = useCallback(() => nullIfNotFound(getDataset(dataset)), [dataset]);
  const warnings = usePolled(load, null).value?.warnings ?? [];
  if (warnings.length === 0) return null;
  return (
    <div class="data-warnings">
      <h3>About the training data</h3>
      <Warnings warnings={warnings} />
    </div>
  );
}
