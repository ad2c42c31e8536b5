// Lists the pairs of classes that a classifier confuses most often.
import { useState } from "preact/hooks";
import * as format from "../../format";

const FIRST_SHOWN = 12;

interface Props {
  /** The pairs, from the one with the most rows. */
  pairs: readonly { actual: string; predicted: string; rows: number }[];
  note?: string;
}

export function ConfusedPairs({ pairs, note }: Props) {
  const [showAll, setShowAll] = useState(false);
  if (pairs.length === 0) return <p class="muted">No row was taken for another class.</p>;
  return (
    <div class="confused-pairs">
      <table class="grid" aria-label="Commonest mistakes">
        <thead>
          <tr>
            <th>Commonest mistakes</th>
            <th>Taken for</th>
            <th class="number">Rows</th>
          </tr>
        </thead>
        <tbody>
          {pairs.slice(0, showAll ? undefined : FIRST_SHOWN).map(({ actual, predicted, rows }, index) => (
            <tr key={index}>
              <td>{actual}</td>
              <td>{predicted}</td>
              <td class="number">{format.count(rows)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {pairs.length > FIRST_SHOWN && (
        <button class="quiet centred" onClick={() => setShowAll(!showAll)}>
          Show the worst {showAll ? FIRST_SHOWN : pairs.length} pairs
        </button>
      )}
      {note && <p class="muted">{note}</p>}
    </div>
  );
}
