description: Loads a supplier's price list, under our own names for its columns
parameters:
  supplier: text
  layer: {type: text, default: raw}
  sample: layout
  renames: {type: mapping, default: {}}
  keep: {type: sql, optional: true}
pipe:
  sources:
    list: {file: "{{sample.file}}", separator: "{{sample.separator}}", columns: "{{sample.columns}}"}
  steps:
    - rename: "{{renames}}"
    - filter: "{{keep}}"
    - sql: select $supplier as supplier, sku, price from previous
  target: {table: "{{layer}}.{{supplier}}", tags: [prices]}
