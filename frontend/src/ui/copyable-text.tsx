// Shows a shell command or a link, with a button that copies it.
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./icon";

const CONFIRMATION_MS = 2_000;

interface Props {
  text: string;
  label?: string;
  /** This is called when the text is copied, with the button or by hand. */
  onCopy?: () => void;
}

export function CopyableText({ text, label = "Copy the command", onCopy }: Props) {
  const code = useRef<HTMLElement>(null);
  const [copied, setCopied] = useState(false);
  useEffect(() => {
    if (!copied) return;
    const timer = setTimeout(() => setCopied(false), CONFIRMATION_MS);
    return () => clearTimeout(timer);
  }, [copied]);

  async function copy() {
    onCopy?.();
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
    } catch {
      // A page on plain HTTP has no clipboard, so the text is selected for the user to copy.
      if (code.current) getSelection()?.selectAllChildren(code.current);
    }
  }
  return (
    <div class="command" onCopy={onCopy}>
      <code ref={code} tabIndex={0}>
        {text}
      </code>
      <button type="button" class="quiet square" aria-label={copied ? "Copied" : label} onClick={() => void copy()}>
        <Icon name={copied ? "check" : "copy"} />
      </button>
    </div>
  );
}
