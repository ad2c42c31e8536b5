// An area that takes one file, which is dropped on it or chosen after a click.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ErrorNotice } from "./error-text";
import { FileInput } from "./file-input";

interface Props {
  class: string;
  onFile: (file: File) => void;
  children: ComponentChildren;
}

export function DropZone({ class: kind, onFile, children }: Props) {
  const [hovering, setHovering] = useState(false);
  const [refusal, setRefusal] = useState<string>();

  function take(file: File | undefined) {
    setRefusal(undefined);
    if (file) onFile(file);
  }
  function drop(event: DragEvent) {
    event.preventDefault();
    setHovering(false);
    const reason = refusalOf(event.dataTransfer);
    if (reason) setRefusal(reason);
    else take(event.dataTransfer?.files[0]);
  }
  return (
    <>
      <label
        class={kind}
        data-hovering={hovering}
        onDragOver={(event) => {
          event.preventDefault();
          setHovering(true);
        }}
        onDragLeave={() => setHovering(false)}
        onDrop={drop}
      >
        {children}
        <FileInput onChoose={take} />
      </label>
      {refusal && <ErrorNotice message={refusal} />}
    </>
  );
}

/** Returns the reason that a drop cannot be sent, unless it is exactly one file. */
function refusalOf(transfer: DataTransfer | null): string | undefined {
  const [file, ...others] = transfer?.files ?? [];
  if (!transfer || !file) return "What you dropped is not a file.";
  if (others.length > 0) return `You dropped ${others.length + 1} files, so none was sent. Drop one, or a zip of them.`;
  const isFolder = Array.from(transfer.items).some((item) => item.webkitGetAsEntry()?.isDirectory);
  return isFolder ? `${file.name} is a folder. Make a zip of it, and drop that.` : undefined;
}
