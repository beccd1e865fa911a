// ESLint's rules, and the globals that each part of the project has. Used by scripts/lint-js.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] },
  },
  // Operators and the SDK run both in the component's engine and in Node.
  { languageOptions: { globals: globals["shared-node-browser"] } },
  {
    files: ["**/*.test.js", "guest-sdk/js/{tests,tools,src/testing}/**", "scripts/**"],
    languageOptions: { globals: globals.nodeBuiltin },
  },
  { files: ["host/server/dashboard/**"], languageOptions: { globals: globals.browser } },
];
