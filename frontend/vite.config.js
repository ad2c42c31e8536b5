// Builds the dashboard with relative URLs, so that it works under any path prefix.
import { defineConfig } from "vite";

export default defineConfig({
  base: "./",
  build: { emptyOutDir: true, assetsInlineLimit: 0 },
  // For `npm run dev`, beside a `shoal serve` on its default port. The Host is kept, so the Origin check passes.
  server: { proxy: { "/api": { target: "http://127.0.0.1:7420", ws: true } } },
});
