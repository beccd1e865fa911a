// The SDK's exports. They are described in types/index.d.ts.

export { Decimal } from "./decimal.js";
export { DROP } from "./declaration.js";
export { t } from "./shapes.js";

/** @type {typeof import("../types/index.js").defineOperator} */
export const defineOperator = (open) => ({ open });
