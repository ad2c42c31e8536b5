// Shows one stored data set as a table row.
import type { ComponentChildren } from "preact";
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import { trainLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useCanChange, useCanCreate } from "../../ui/use-permissions";
import { Warnings } from "../../ui/warnings";

interface Props {
  dataset: Dataset;
  onDelete: () => Promise<void>;
  /** The content to show under the data set's name. */
  children: ComponentChildren;
}

export function DatasetRow({ dataset, onDelete, children }: Props) {
  const { id, name, target, task, classes, rows, columns, bytes, created_at, reading, warnings } = dataset;
  const canCreate = useCanCreate();
  const canChange = useCanChange(dataset);
  return (
    <tr>
      <th scope="row">
        <strong>{name}</strong>
        <div class="labels">
          <code>{id}</code>
          <span>by {dataset.owner}</span>
          {reading.split && <span class="tag">{reading.split} split</span>}
        </div>
        {warnings.length > 0 && (
          <details class="dataset-warnings">
            <summary>{format.plural(warnings.length, "warning")}</summary>
            <Warnings warnings={warnings} />
          </details>
        )}
        {children}
      </th>
      <td class="wraps" data-label="Predicts">
        {target}
        <small>{task === "regression" ? "a number" : `one of ${format.count(classes.length)} classes`}</small>
      </td>
      <td class="number" data-label="Rows">
        {format.count(rows)}
      </td>
      <td class="number" data-label="Columns">
        {format.count(columns.length)}
      </td>
      <td class="number" data-label="Size">
        {format.bytes(bytes)}
      </td>
      <td class="number" data-label="Added">
        <time dateTime={created_at} title={format.dateTime(created_at)}>
          {format.age(created_at)}
        </time>
      </td>
      {canCreate && (
        <td class="actions">
          <div class="buttons">
            <a class="button small" href={trainLink(id)} aria-label={`Train on ${name}`}>
              Train
            </a>
            {canChange && (
              <ActionButton class="small quiet destructive" label={`Delete ${name}`} action={onDelete}>
                Delete
              </ActionButton>
            )}
          </div>
        </td>
      )}
    </tr>
  );
}
