// Shows a run's tags.

export function Tags({ tags = [] }: { tags?: readonly string[] }) {
  return (
    <>
      {tags.map((tag, index) => (
        <span key={index} class="tag">
          {tag}
        </span>
      ))}
    </>
  );
}
