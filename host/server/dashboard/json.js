// Takes JSON apart without parsing its values, since JavaScript would round their large numbers.

/**
 * The fields of an object, each as the text that it was written with.
 * @param {string} object Valid JSON.
 */
export function rawFields(object) {
  /** @type {Map<string, string>} */
  const fields = new Map();
  let [depth, start, colon, isQuoted] = [0, 0, -1, false];
  for (let at = 0; at < object.length; at++) {
    const char = object[at];
    if (isQuoted && char === "\\") at++;
    else if (char === '"') isQuoted = !isQuoted;
    else if (isQuoted) continue;
    else if (char === "{" || char === "[") start = depth++ === 0 ? at + 1 : start;
    else if (depth > 1) depth -= Number(char === "}" || char === "]");
    else if (char === ":") colon = at;
    else if ((char === "," || char === "}") && colon > start) {
      fields.set(JSON.parse(object.slice(start, colon)), object.slice(colon + 1, at).trim());
      start = at + 1;
    }
  }
  return fields;
}
