// Builds the SDK's error messages, which say what was found and where.

const SHOWN_CHARACTERS_MAX = 60;

/** @param {unknown} value */
export function show(value) {
  if (value === undefined) return "nothing";
  if (typeof value === "function") return "a function";
  if (Array.isArray(value)) return "an array";
  if (typeof value === "object" && value !== null) return "an object";
  const text = typeof value === "string" ? JSON.stringify(value) : String(value);
  return text.length > SHOWN_CHARACTERS_MAX ? `${text.slice(0, SHOWN_CHARACTERS_MAX)}…` : text;
}

/** @param {unknown} thrown */
export function messageOf(thrown) {
  if (thrown instanceof Error) return thrown.message;
  if (typeof thrown !== "object") return String(thrown);
  try {
    return JSON.stringify(thrown);
  } catch {
    return show(thrown);
  }
}

/** @type {(wanted: string, found: unknown) => TypeError} */
export const expected = (wanted, found) => new TypeError(`expected ${wanted}, found ${show(found)}`);

/**
 * Puts a place before the message, and keeps the stack.
 * @type {(place: string, thrown: unknown) => Error}
 */
export function at(place, thrown) {
  const error = new Error(`${place}: ${messageOf(thrown)}`);
  return thrown instanceof Error ? Object.assign(error, { name: thrown.name, stack: thrown.stack }) : error;
}

/** A failure inside an object or an array. */
export class FieldError extends TypeError {
  path = "";
  problem = "";

  /**
   * @param {string} step `.name` or `[index]`
   * @param {unknown} thrown
   */
  constructor(step, thrown) {
    const path = step + (thrown instanceof FieldError ? thrown.path : "");
    const problem = thrown instanceof FieldError ? thrown.problem : messageOf(thrown);
    super(`field \`${path.replace(/^\./, "")}\`: ${problem}`);
    this.path = path;
    this.problem = problem;
    if (thrown instanceof Error) this.stack = thrown.stack;
  }
}
