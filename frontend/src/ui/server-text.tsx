// Renders text from the server, which marks keys with backticks and uses no other markup.

export function ServerText({ text = "" }: { text?: string }) {
  return (
    <>{text.split(/`([^`]+)`/).map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part))}</>
  );
}
