// The form that asks for the job's token.

import { byId } from "../dom.js";
import { keepToken } from "../token.js";

export function startUnlock() {
  const input = /** @type {HTMLInputElement} */ (byId("unlock-token"));
  byId("unlock").addEventListener("submit", (event) => {
    event.preventDefault();
    keepToken(input.value);
    input.value = "";
  });
}
