// The new-run form's way from what is typed to a spec.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "@playwright/test";
import { fieldAtFault } from "../../src/pages/new/fields";
import { buildSpec, curlCommand } from "../../src/pages/new/spec";
import { SPEC_FIELDS } from "../../src/pages/new/spec-fields";
import { type OpenApi, type Schema, shapeOf } from "../../src/pages/reference/openapi";

test("every key of the spec has a field, and every field a key", () => {
  const { schemas } = (JSON.parse(readFileSync(new URL("../../openapi.json", import.meta.url), "utf8")) as OpenApi)
    .components;
  function keysOf(schema: Schema, prefix: string): string[] {
    const { properties, variants } = shapeOf(schema, schemas);
    const own = properties.flatMap((property) => {
      const inner = keysOf(property, `${prefix}${property.name}.`);
      return inner.length > 0 ? inner : prefix + property.name;
    });
    return [...own, ...variants.flatMap((variant) => keysOf(variant, prefix))];
  }
  // The data set has a card of its own.
  const keys = keysOf(schemas.Spec ?? {}, "").filter((key) => key !== "dataset");
  expect(new Set(SPEC_FIELDS.map(({ key }) => key))).toEqual(new Set([...keys, "validation", "early_stopping"]));
});

test("only what is typed and applies is sent", () => {
  expect(buildSpec("d", { name: "", "model.hidden": "8" })).toEqual({ dataset: "d" });
  const values = {
    "model.type": "mlp",
    "model.hidden": "8, 4",
    "optimizer.lr": ".5",
    validation: "none",
    tags: "a, b",
  };
  expect(buildSpec("d", values)).toEqual({
    dataset: "d",
    model: { type: "mlp", hidden: [8, 4] },
    optimizer: { lr: 0.5 },
    validation: null,
    tags: ["a", "b"],
  });
});

test("giving the length does not turn validation off", () => {
  expect(buildSpec("d", { epochs: "3" })).toEqual({ dataset: "d", epochs: 3, validation: {} });
});

test("an error goes to its field, or to the nearest one", () => {
  const keyOf = (named: string) => fieldAtFault(SPEC_FIELDS, named)?.key;
  expect(["model.hidden[0]", "optimizer.schedule", "class_weights.cat", "dataset"].map(keyOf)).toEqual([
    "model.hidden",
    "optimizer.schedule.type",
    "class_weights",
    undefined,
  ]);
});

test("a shell reads the curl command's body as it was meant", () => {
  const spec = { dataset: "d", name: 'it\'s "$HOME" `date` $(date) \\ !' };
  const script = `curl() { for last; do :; done; printf %s "$last"; }\n${curlCommand("http://host", spec)}`;
  expect(JSON.parse(execFileSync("sh", ["-c", script], { encoding: "utf8" }))).toEqual(spec);
});
