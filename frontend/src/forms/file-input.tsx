// A visually hidden file input. The label that surrounds it serves as its button.
export function FileInput({ onChoose }: { onChoose: (file: File | undefined) => void }) {
  return (
    <input
      type="file"
      class="visually-hidden"
      onChange={({ currentTarget: input }) => {
        onChoose(input.files?.[0]);
        // Clearing the input lets the user choose the same file again after fixing it.
        input.value = "";
      }}
    />
  );
}
