// Shows one stored data set as a table row.
import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import type { Dataset } from "../../api/types";
import { datasetName } from "../../dataset-name";
import * as format from "../../format";
import { trainLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useCanChange, useCanCreate } from "../../ui/use-permissions";
import { Warnings } from "../../ui/warnings";
import { RenameForm } from "./rename-form";

interface Props {
  dataset: Dataset;
  /** The ways in which it was read differently from other data sets of the same file. */
  differences: readonly string[];
  onRename: (label: string | null) => Promise<void>;
  onDelete: () => Promise<void>;
  /** The content to show under the data set's name. */
  children: ComponentChildren;
}

export function DatasetRow({ dataset, differences, onRename, onDelete, children }: Props) {
  const { id, target, task, classes, rows, columns, bytes, upload_bytes, created_at, reading, warnings } = dataset;
  const name = datasetName(dataset);
  const [isRenaming, setIsRenaming] = useState(false);
  const renameButton = useRef<HTMLButtonElement>(null);
  function endRenaming() {
    setIsRenaming(false);
    renameButton.current?.focus();
  }
  const canCreate = useCanCreate();
  const canChange = useCanChange(dataset);
  return (
    <tr>
      <th scope="row">
        {isRenaming ? (
          <RenameForm dataset={dataset} onRename={onRename} onEnd={endRenaming} />
        ) : (
          <strong>{name}</strong>
        )}
        <div class="labels">
          <code>{id}</code>
          {dataset.label && <span>{dataset.name}</span>}
          <span>by {dataset.owner}</span>
          {reading.split && <span class="tag">{reading.split} split</span>}
        </div>
        {differences.length > 0 && <small>Read with {differences.join("; ")}</small>}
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
        {format.bytes(bytes + upload_bytes)}
        {upload_bytes > 0 && <small>{format.bytes(upload_bytes)} uploaded</small>}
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
              <button
                ref={renameButton}
                class="small quiet"
                aria-label={`Rename ${name}`}
                onClick={() => setIsRenaming(true)}
              >
                Rename
              </button>
            )}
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
