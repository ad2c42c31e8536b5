// Keeps an upload from being cancelled unnoticed. Leaving the page cancels it, so a link and Reload ask first. Back
// cannot be held up, so it is followed by a message.
import { render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import * as format from "../../format";
import { useConfirm } from "../../ui/confirm";
import { Icon } from "../../ui/icon";

/** Guards the upload of `file`, which is undefined while nothing is being sent or read. */
export function useUploadGuard(file: File | undefined): void {
  const confirm = useRef(useConfirm()).current;
  useLayoutEffect(() => {
    if (!file) return;
    const { name, size } = file;
    const listening = new AbortController();
    const { signal } = listening;

    async function askBeforeLeaving(address: string) {
      const confirmed = await confirm({
        title: "Leave, and cancel the upload?",
        subjects: [{ name, details: format.bytes(size) }],
        message: "The upload goes on only while this page is open.",
        action: "Leave",
      });
      if (!confirmed) return;
      listening.abort();
      location.href = address;
    }
    function holdLink(event: MouseEvent) {
      const link = event.target instanceof Element ? event.target.closest<HTMLAnchorElement>("a[href^='#']") : null;
      const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
      if (!link || opensElsewhere || event.defaultPrevented) return;
      event.preventDefault();
      if (link.href !== location.href) void askBeforeLeaving(link.href);
    }
    addEventListener("click", holdLink, { signal });
    addEventListener("beforeunload", (event) => event.preventDefault(), { signal });
    addEventListener("popstate", () => reportCancelled(name), { signal, once: true });
    return () => listening.abort();
  }, [file, confirm]);
}

/** Shows a message that outlives the form. */
function reportCancelled(name: string): void {
  const host = document.body.appendChild(document.createElement("div"));
  function dismiss() {
    render(null, host);
    host.remove();
  }
  render(
    <div class="toast" role="alert">
      <p>The upload of {name} was cancelled, because you left its page.</p>
      <button class="quiet square" aria-label="Dismiss" onClick={dismiss}>
        <Icon name="close" />
      </button>
    </div>,
    host,
  );
}
