// Writes a curl command for a route. A word in capitals stands for a value of the user's.
import { shellQuote } from "../../shell";

/** The arguments of the routes that send or return a file. */
const FILE_ARGUMENTS: Record<string, string> = {
  "POST /datasets": "-F file=@data.csv",
  "POST /runs/{id}/predict": "-F file=@data.csv",
  "PUT /runs/{id}/origin": "-H 'Content-Type: application/octet-stream' --data-binary @FILE",
  "GET /datasets/{id}/file": "-o FILE",
  "GET /runs/{id}/origin": "-o FILE",
  "GET /runs/{id}/validation-file": "-o FILE",
  "GET /runs/{id}/model.zip": "-o model.zip",
  "GET /runs/{id}/model.safetensors": "-o model.safetensors",
};

const JSON_BODIES: Record<string, object> = {
  "POST /datasets/{id}/reread": { target: "COLUMN" },
  "PATCH /datasets/{id}": { label: "March, corrected" },
  "POST /runs": { dataset: "DATASET_ID" },
  "PATCH /runs/{id}": { name: "baseline", tags: ["v1"] },
  "PUT /runs/{id}/pace": { max_steps_per_second: 10 },
  "PUT /runs/{id}/scale": { workers: 4 },
  "POST /tokens": { name: "ada", role: "member" },
};

interface ExampleRequest {
  method: string;
  /** The route's path, which may end in a query. */
  path: string;
  /** The route's body, if it takes one. */
  requestBody?: object;
}

/** Returns the command that calls a route on `server`, or null for a WebSocket. */
export function curlExample(server: string, { method, path, requestBody }: ExampleRequest): string | null {
  if (path.endsWith("/stream")) return null;
  const route = `${method} ${path}`;
  const id = path.startsWith("/datasets") ? "DATASET_ID" : "RUN_ID";
  const filledPath = path.replace(/\{(\w+)\}/g, (_, name: string) => (name === "id" ? id : name.toUpperCase()));
  const json = JSON_BODIES[route] ?? (requestBody && {});
  const body =
    FILE_ARGUMENTS[route] ?? (json && `-H 'Content-Type: application/json' -d ${shellQuote(JSON.stringify(json))}`);
  return [
    `curl ${method === "GET" ? "" : `-X ${method} `}${shellQuote(`${server}/api/v1${filledPath}`)}`,
    `-H "Authorization: Bearer $SHOAL_TOKEN"`,
    ...(body ? [body] : []),
  ].join(" \\\n  ");
}
