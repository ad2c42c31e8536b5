// Shows a run's name and colour, which are the same everywhere on the queue's page.
import { runLink } from "../../route";

export interface RunLook {
  id: string;
  name: string;
  /** The style for an element of the class `worker-hue`. */
  hue: { "--hue": number };
}

export type RunLooks = (id: string) => RunLook;

export function RunLabel({ id, name, hue }: RunLook) {
  return (
    <a class="run-label worker-hue" style={hue} href={runLink(id)}>
      {name}
    </a>
  );
}
