/** The small parts that an OpenAPI document is built of. */

/** JSON Schema, or any other part of an OpenAPI document. */
export type Schema = Readonly<Record<string, unknown>>;

export const STRING = { type: 'string' };

export function json(schema: Schema): Schema {
  return { 'application/json': { schema } };
}

/** `error` names the schema of a failure. */
export function responses(content: Schema = json({ type: 'object' }), error = 'Error'): Schema {
  return {
    200: { description: 'The answer', content },
    default: { description: 'What went wrong, and what to do about it', content: json(ref(error)) },
  };
}

export function ref(name: string): Schema {
  return { $ref: `#/components/schemas/${name}` };
}

export function listOf(items: Schema, more: Schema = {}): Schema {
  return { type: 'array', items, ...more };
}

export function objectOf(properties: Schema, required = Object.keys(properties)): Schema {
  return { type: 'object', properties, required };
}
