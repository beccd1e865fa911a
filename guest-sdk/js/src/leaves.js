// Walks plain objects and arrays.

/**
 * Copies a value, passing everything but plain objects and arrays through `convert`.
 * @type {(value: any, convert: (leaf: unknown) => unknown, checkField?: (name: string) => void) => unknown}
 */
export function mapLeaves(value, convert, checkField) {
  if (typeof value !== "object" || value === null) return convert(value);
  if (Array.isArray(value)) return value.map((element) => mapLeaves(element, convert, checkField));
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) return convert(value);
  const copy = { ...value };
  for (const field in copy) {
    checkField?.(field);
    copy[field] = mapLeaves(copy[field], convert, checkField);
  }
  return copy;
}
