// Says which run and step a fork goes on from, with a link to that run while it exists.
import { useCallback } from "preact/hooks";
import { findParent } from "../../api/routes";
import type { ForkPoint, Run } from "../../api/types";
import * as format from "../../format";
import { runLink } from "../../route";
import { useIsShared } from "../../ui/use-permissions";
import { usePolled } from "../../ui/use-polled";

const PARENT_POLL_MS = 3_000;

export function ForkOrigin({ run: { created_at }, point }: { run: Run; point: ForkPoint }) {
  const isShared = useIsShared();
  const load = useCallback(
    // A share link may not read any other run.
    () => (isShared ? Promise.resolve(undefined) : findParent(point.run, { created_at })),
    [isShared, point.run, created_at],
  );
  const { value: parent } = usePolled(load, PARENT_POLL_MS);
  return (
    <span>
      Continues {parent ? <a href={runLink(parent.id)}>{parent.name || parent.id}</a> : <code>{point.run}</code>}
      {parent === null && " (deleted)"} from step {format.count(point.step)}
    </span>
  );
}
