// Shows a data set's first rows, under a menu for each column's kind.
import { useEffect, useState } from "preact/hooks";
import { getPreview } from "../../api/dataset-routes";
import { describeError } from "../../api/transport";
import type { Preview, ReadingOptions } from "../../api/types";
import * as format from "../../format";
import { ActionMenu } from "../../forms/action-menu";
import { ServerText } from "../../ui/server-text";
import { forcedKind, kindCorrection, type NamedColumn } from "./corrections";
import type { Correction } from "./dataset-converter";

const ROWS_SHOWN = 8;
const COLUMNS_SHOWN = 40;

interface Props {
  dataset: string;
  columns: readonly NamedColumn[];
  target: NamedColumn | undefined;
  reading: ReadingOptions;
  onChange: (correction: Correction) => void;
}

export function PreviewTable({ dataset, columns, target, reading, onChange }: Props) {
  // The last preview stays until the next arrives, so that a correction does not make the page jump.
  const [preview, setPreview] = useState<Preview>();
  const [errorMessage, setErrorMessage] = useState<string>();
  const [search, setSearch] = useState("");
  useEffect(() => {
    let isCurrent = true;
    setErrorMessage(undefined);
    getPreview(dataset).then(
      (next) => {
        if (isCurrent) setPreview(next);
      },
      (error: unknown) => {
        if (isCurrent) setErrorMessage(describeError(error));
      },
    );
    return () => {
      isCurrent = false;
    };
  }, [dataset]);

  const isWide = columns.length > COLUMNS_SHOWN;
  const shown = columns
    .filter(({ name }) => !isWide || name.toLowerCase().includes(search.toLowerCase()))
    .slice(0, COLUMNS_SHOWN);
  const previewIndices = shown.map(({ name, position }) =>
    preview?.columns[position] === name ? position : (preview?.columns.indexOf(name) ?? -1),
  );
  const role = (column: NamedColumn) => (column === target ? "target" : column.kind);
  return (
    <>
      {isWide && (
        <div class="toolbar">
          <input
            type="search"
            aria-label="Find a column"
            placeholder="Find a column"
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <span class="muted">
            {shown.length} of {format.plural(columns.length, "column")}
          </span>
        </div>
      )}
      <div class="scroll-table preview" role="group" aria-label="The first rows" tabIndex={0}>
        <table aria-label="Preview">
          <thead>
            <tr>
              {shown.map((column) => (
                <th key={column.position} data-role={role(column)}>
                  <strong title={column.note?.replaceAll("`", "") ?? column.name}>{column.aliases[0]}</strong>
                  {column === target ? (
                    <span class="target">Target</span>
                  ) : (
                    <KindMenu column={column} reading={reading} onChange={onChange} />
                  )}
                  {column.missing > 0 && <small>{format.count(column.missing)} missing</small>}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {preview?.rows.slice(0, ROWS_SHOWN).map((row, index) => (
              <tr key={index}>
                {shown.map((column, shownIndex) => (
                  <td key={column.position} data-role={role(column)}>
                    {row[previewIndices[shownIndex] ?? -1]}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {reading.format !== "libsvm" && (
        <small>
          A column’s menu lists it in <code>ignore</code>, <code>categorical</code> or <code>numeric</code>.
        </small>
      )}
      {errorMessage && (
        <p class="muted">
          No preview: <ServerText text={errorMessage} />
        </p>
      )}
    </>
  );
}

function KindMenu({ column, reading, onChange }: { column: NamedColumn } & Pick<Props, "reading" | "onChange">) {
  const forced = forcedKind(reading, column);
  // This format determines the kinds of its columns, so there is nothing to choose.
  if (reading.format === "libsvm") return <small>{column.kind}</small>;
  return (
    <ActionMenu
      aria-label={`Kind of ${column.aliases[0]}`}
      value={forced ?? column.kind}
      onPick={(kind) => onChange(kindCorrection(column, kind))}
    >
      {[...new Set([column.kind, "number", "category", "ignored"])].toSorted().map((kind) => (
        <option key={kind}>{kind}</option>
      ))}
      {forced && <option value="">as guessed</option>}
    </ActionMenu>
  );
}
