// For the web pages' scripts and the TypeScript example. CommonJS, so that NODE_PATH finds the tools outside the tree.
const js = require("@eslint/js");
const typescript = require("typescript-eslint");

module.exports = [
  js.configs.recommended,
  ...typescript.configs.strict,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "no-undef": "off", // tsc knows the globals
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "@typescript-eslint/await-thenable": "error",
      "@typescript-eslint/no-floating-promises": "error",
      "no-restricted-properties": ["error", { property: "insertAdjacentHTML" }],
      "no-restricted-syntax": [
        "error",
        { selector: "AssignmentExpression[left.property.name=/^(inner|outer)HTML$/]", message: "Text enters a page only as text." },
      ],
    },
  },
];
