// Asks for a data set's new label, in place of its name.
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Dataset } from "../../api/types";
import { ActionButton } from "../../ui/action-button";

interface Props {
  dataset: Dataset;
  /** Sends the label. Null brings back the file's name. */
  onRename: (label: string | null) => Promise<void>;
  onEnd: () => void;
}

export function RenameForm({ dataset, onRename, onEnd }: Props) {
  const group = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    field.current?.focus();
    field.current?.select();
  }, []);
  async function save() {
    await onRename(field.current?.value.trim() || null);
    onEnd();
  }
  return (
    <div class="rename" ref={group}>
      <input
        ref={field}
        aria-label="New name"
        placeholder={dataset.name}
        defaultValue={dataset.label ?? ""}
        onKeyDown={({ key, isComposing }) => {
          if (key === "Enter" && !isComposing) group.current?.querySelector("button")?.click();
          if (key === "Escape") onEnd();
        }}
      />
      <ActionButton class="primary" action={save}>
        Save
      </ActionButton>
      <button class="quiet" onClick={onEnd}>
        Cancel
      </button>
    </div>
  );
}
