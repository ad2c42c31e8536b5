// Changes a run's name and tags.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { editRun } from "../../api/run-routes";
import { describeError } from "../../api/transport";
import type { Run } from "../../api/types";
import { ServerText } from "../../ui/server-text";

interface Props {
  run: Run;
  refresh: () => Promise<void>;
}

export function RenameButton(props: Props) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button class="small quiet" aria-haspopup="dialog" onClick={() => setOpen(true)}>
        Rename or tag
      </button>
      {open && <RenameDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function RenameDialog({ run, refresh, onClose }: Props & { onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const [original] = useState({ name: run.name ?? "", tags: run.tags.join("\n") });
  const [name, setName] = useState(original.name);
  const [tags, setTags] = useState(original.tags);
  const [errorMessage, setErrorMessage] = useState<string>();
  async function save() {
    const tagList = new Set(tags.split("\n").map((tag) => tag.trim()));
    tagList.delete("");
    // A field that was left alone is not sent, so that a change made elsewhere in the meantime stays.
    await editRun(run, {
      name: name === original.name ? undefined : name.trim() || null,
      tags: tags === original.tags ? undefined : [...tagList],
    });
    await refresh();
    dialog.current?.close();
  }
  return (
    <dialog ref={dialog} class="card rename" aria-label="Rename or tag" onClose={onClose}>
      <h2>Rename or tag {run.name || run.id}</h2>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          save().catch((error: unknown) => setErrorMessage(describeError(error)));
        }}
      >
        <label>
          Name
          <input value={name} placeholder={run.id} onInput={(event) => setName(event.currentTarget.value)} />
        </label>
        <label>
          Tags, one on each line
          <textarea rows={4} value={tags} onInput={(event) => setTags(event.currentTarget.value)} />
        </label>
        {errorMessage && (
          <div class="notice" data-tone="bad" role="alert">
            <ServerText text={errorMessage} />
          </div>
        )}
        <div class="buttons">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button class="primary">Save</button>
        </div>
      </form>
    </dialog>
  );
}
