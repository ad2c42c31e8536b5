// Shows a data set's first images, as the model will see them.
import type { PreviewImage } from "../../api/dataset-routes";

export function ImagePreview({ images }: { images: readonly PreviewImage[] }) {
  return (
    <ul class="image-preview" aria-label="The first images">
      {images.map(({ png, label }, index) => (
        <li key={index}>
          <img src={`data:image/png;base64,${png}`} alt={`Image ${index + 1}`} />
          {label}
        </li>
      ))}
    </ul>
  );
}
