// The server's sentences, which mark keys with backticks and use no other markup.

export function Prose({ text = "" }: { text?: string }) {
  return (
    <>{text.split(/`([^`]+)`/).map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part))}</>
  );
}
