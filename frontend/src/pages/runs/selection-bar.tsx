// Shows what is selected and what can be done with it, in a bar that stays in view.
import * as format from "../../format";
import { cloneLink, compareLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useCanCreate } from "../../ui/use-permissions";
import type { SelectedRun } from "./use-selection";

interface Props {
  shownCount: number;
  visible: readonly SelectedRun[];
  hidden: readonly SelectedRun[];
  onSelectAll: (isSelected: boolean) => void;
  onClear: () => void;
  /** Deletes the selected runs. It is absent while none of them is both visible and the user's to delete. */
  onDelete?: () => Promise<void>;
}

export function SelectionBar({ shownCount, visible, hidden, onSelectAll, onClear, onDelete }: Props) {
  const canCreate = useCanCreate();
  const selected = [...visible, ...hidden];
  const only = selected.length === 1 ? selected[0] : undefined;
  return (
    <div class="toolbar selection-bar">
      <label class="check">
        <input
          type="checkbox"
          disabled={shownCount === 0}
          checked={shownCount > 0 && visible.length === shownCount}
          indeterminate={visible.length > 0 && visible.length < shownCount}
          onChange={(event) => onSelectAll(event.currentTarget.checked)}
        />
        Select all {format.count(shownCount)} shown
      </label>
      <span class="muted" role="status">
        {selected.length > 0 ? `${format.count(selected.length)} selected` : "Select runs to compare them"}
        {hidden.length > 0 && `, ${format.count(hidden.length)} not shown`}
      </span>
      {selected.length > 0 && (
        <div class="buttons">
          <button class="quiet" onClick={onClear}>
            Clear
          </button>
          <a class="button" href={compareLink(selected.map(({ id }) => id))}>
            Compare
          </a>
          {canCreate && only && (
            <a class="button" href={cloneLink(only.id)}>
              Clone
            </a>
          )}
          {onDelete && (
            <ActionButton class="destructive" icon="trash" action={onDelete}>
              Delete
            </ActionButton>
          )}
        </div>
      )}
    </div>
  );
}
