// Shows the links between the workers of a script's run: the slice that each sums, its link's speed, and whom it misses.
import { useState } from "preact/hooks";
import type { Timeline } from "../../api/run-routes";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { WorkerLink } from "./worker-link";

type PeerLinks = Timeline["peers"][number];

/** How many workers are shown until the user asks for all. */
const MAX_SHOWN = 16;

export function PeerLinksCard({ peers }: { peers: readonly PeerLinks[] }) {
  const [showAll, setShowAll] = useState(false);
  if (peers.length === 0) return null;
  const aside = <span class="muted">Each worker sums a slice of the gradient for the others</span>;
  return (
    <Card title="Links between workers" class="group" aside={aside}>
      <table class="member-table" aria-label="Links between workers">
        <thead>
          <tr>
            <th class="noun">worker</th>
            <th>Address</th>
            <th class="number">Slice</th>
            <th class="number" title="The highest rate to and from other machines within a step">
              Peak rate
            </th>
          </tr>
        </thead>
        <tbody>
          {peers.slice(0, showAll ? undefined : MAX_SHOWN).map((links) => (
            <Row key={links.worker_id} links={links} />
          ))}
        </tbody>
      </table>
      {peers.length > MAX_SHOWN && (
        <button class="quiet centred" onClick={() => setShowAll(!showAll)}>
          {showAll ? "Show fewer" : `Show ${format.plural(peers.length - MAX_SHOWN, "more worker")}`}
        </button>
      )}
    </Card>
  );
}

function Row({ links }: { links: PeerLinks }) {
  const { worker_id, address, neighbours, slice, send_bits_per_second, receive_bits_per_second, unreachable } = links;
  return (
    <>
      <tr>
        <th scope="row">
          <WorkerLink id={worker_id} />
        </th>
        <td class="address" data-label="Address">
          {address}
          {neighbours.length > 0 && <small>on one machine with {neighbours.join(", ")}</small>}
        </td>
        <td class="number" data-label="Slice">
          {slice > 0 ? format.percent(slice, slice < 0.1 ? 1 : 0) : "none"}
        </td>
        <td class="number" data-label="Peak rate">
          {format.bitRate(send_bits_per_second)} out
          <small>{format.bitRate(receive_bits_per_second)} in</small>
        </td>
      </tr>
      {unreachable.length > 0 && (
        <tr class="reason">
          <td />
          <td colSpan={3}>
            <small>{describeMissing(unreachable)}</small>
          </td>
        </tr>
      )}
    </>
  );
}

/** Names the peers that a worker has no link to, and gives the reason for one of them. */
function describeMissing(missing: PeerLinks["unreachable"]): string {
  const relayed = missing.filter(({ is_relayed }) => is_relayed);
  const ids = (links: typeof missing) => links.map(({ worker_id }) => worker_id).join(", ");
  const relay = relayed.length > 0 ? ` The server relays its blocks for ${ids(relayed)}.` : "";
  return `No link to ${ids(missing)} (${(relayed[0] ?? missing[0])?.reason}).${relay}`;
}
