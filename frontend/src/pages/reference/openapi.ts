// Types the subset of OpenAPI that the server's document uses, and extracts what the reference page lists.

export interface Schema {
  $ref?: string;
  type?: string | string[];
  format?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  oneOf?: Schema[];
  anyOf?: Schema[];
  allOf?: Schema[];
}

interface Parameter {
  name: string;
  in: string;
  required?: boolean;
  description?: string;
  schema?: Schema;
}

export interface Payload {
  description?: string;
  content?: Record<string, { schema?: Schema }>;
}

interface Operation {
  summary?: string;
  description?: string;
  parameters?: Parameter[];
  requestBody?: Payload;
  responses?: Record<string, Payload>;
}

const METHODS = ["get", "post", "put", "patch", "delete"] as const;

export type SchemaMap = Record<string, Schema>;

export interface OpenApi {
  info: { version: string };
  paths: Record<string, Partial<Record<(typeof METHODS)[number], Operation>> & { parameters?: Parameter[] }>;
  components: { schemas: SchemaMap };
}

export type Endpoint = Operation & { method: string; path: string; parameters: Parameter[] };

/** The groups of routes, in the page's order. A route belongs to the first group that matches it. */
const GROUPS: [title: string, pattern: RegExp][] = [
  ["Data sets", /^\/datasets/],
  ["Runs", /^\/runs(\/\{id\}(\/(pause|resume|stop|pace|fork|checkpoints.*|report|shares.*))?)?$/],
  ["Workers and parameter servers", /^\/runs\/.*\/(workers|scale|ticket|timeline|param-servers|blocks)/],
  ["Models", /^\/runs\/.*\/(model|predict)/],
  ["History and streams", /\/(stream|events|steps|series|validations|snapshots|costs|history)/],
  ["The server", /^/],
];

export function groupEndpoints({ paths }: OpenApi): [title: string, endpoints: Endpoint[]][] {
  const groups = new Map<string | undefined, Endpoint[]>(GROUPS.map(([title]) => [title, []]));
  for (const [path, item] of Object.entries(paths)) {
    const title = GROUPS.find(([, pattern]) => pattern.test(path))?.[0];
    for (const method of METHODS) {
      const operation = item[method];
      if (!operation) continue;
      const parameters = [...(item.parameters ?? []), ...(operation.parameters ?? [])];
      groups.set(title, [
        ...(groups.get(title) ?? []),
        { ...operation, method: method.toUpperCase(), path, parameters },
      ]);
    }
  }
  return [...groups].map(([title = "", endpoints]) => [title, endpoints]);
}

export const refName = (ref: string) => ref.slice(ref.lastIndexOf("/") + 1);

/** A schema whose references and `allOf` have been resolved. */
export interface ResolvedSchema {
  description?: string;
  properties: (Schema & { name: string; isRequired: boolean })[];
  /** The alternative forms that the value may take, in addition to its own properties. */
  variants: Schema[];
}

/** Follows references and merges `allOf`. The schemas of the properties are left unresolved. */
export function resolveSchema(schema: Schema, schemas: SchemaMap): ResolvedSchema {
  const referred = schema.$ref === undefined ? [] : [schemas[refName(schema.$ref)] ?? {}];
  const parts = [...referred, ...(schema.allOf ?? [])].map((part) => resolveSchema(part, schemas));
  const ownProperties = Object.entries(schema.properties ?? {}).map(([name, property]) => ({
    ...property,
    name,
    isRequired: schema.required?.includes(name) ?? false,
  }));
  return {
    description: schema.description ?? parts.find((part) => part.description)?.description,
    properties: [...parts.flatMap((part) => part.properties), ...ownProperties],
    variants: [...parts.flatMap((part) => part.variants), ...(schema.oneOf ?? schema.anyOf ?? [])],
  };
}

/** Returns the value of `type` that selects a variant, if it has one. */
export function variantTag(variant: Schema, schemas: SchemaMap): string | undefined {
  const tags = resolveSchema(variant, schemas).properties.find(({ name }) => name === "type")?.enum;
  return tags?.length === 1 ? String(tags[0]) : undefined;
}
