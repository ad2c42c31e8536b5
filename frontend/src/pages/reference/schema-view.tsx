// Shows a schema, either as a line that names its type or as a list of its properties.
import { Fragment } from "preact";
import { API_LINK, withParams } from "../../route";
import { ServerText } from "../../ui/server-text";
import { refName, type ResolvedSchema, resolveSchema, type Schema, type SchemaMap, variantTag } from "./openapi";

export function TypeName({ schema }: { schema: Schema }) {
  if (schema.$ref !== undefined) {
    const name = refName(schema.$ref);
    return <a href={withParams(API_LINK, { show: name })}>{name}</a>;
  }
  if (schema.enum) return <>{schema.enum.map((value) => JSON.stringify(value)).join(" | ")}</>;
  const parts = schema.oneOf ?? schema.anyOf ?? schema.allOf;
  if (parts) {
    return (
      <>
        {parts.map((part, index) => (
          <Fragment key={index}>
            {index > 0 && (schema.allOf ? " & " : " | ")}
            <TypeName schema={part} />
          </Fragment>
        ))}
      </>
    );
  }
  const types = [schema.type ?? "any"].flat();
  const inner = schema.items ?? (typeof schema.additionalProperties === "object" ? schema.additionalProperties : null);
  if (!inner) return <>{schema.format === "binary" ? "file" : types.join(" | ")}</>;
  return (
    <>
      {schema.items ? "array" : "map"} of <TypeName schema={inner} />
      {types.includes("null") && " | null"}
    </>
  );
}

export function Properties({ properties, schemas }: { properties: ResolvedSchema["properties"]; schemas: SchemaMap }) {
  if (properties.length === 0) return null;
  return (
    <dl class="properties">
      {properties.map((property) => (
        <div key={property.name}>
          <dt>
            <code>{property.name}</code> {property.isRequired && <small>required</small>}
          </dt>
          <dd>
            <code class="muted">
              <TypeName schema={property} />
              {property.default != null && !property.$ref?.endsWith("Spec") && ` = ${JSON.stringify(property.default)}`}
            </code>
            <p>
              <ServerText
                text={property.description ?? property.oneOf?.find((part) => part.description)?.description}
              />
            </p>
            {(property.items?.properties ?? property.items?.allOf) && (
              <SchemaView schema={property.items ?? {}} schemas={schemas} />
            )}
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function SchemaView({ schema, schemas }: { schema: Schema; schemas: SchemaMap }) {
  const { description, properties, variants } = resolveSchema(schema, schemas);
  return (
    <>
      {description && (
        <p>
          <ServerText text={description} />
        </p>
      )}
      {properties.length + variants.length === 0 && (
        <code class="muted">
          <TypeName schema={schema} />
        </code>
      )}
      <Properties properties={properties} schemas={schemas} />
      {variants.map((variant, index) => (
        <div key={index} class="variant">
          <strong>
            {index === 0 ? "Either" : "Or"} <code>{variantTag(variant, schemas)}</code>
          </strong>
          <SchemaView schema={variant} schemas={schemas} />
        </div>
      ))}
    </>
  );
}
