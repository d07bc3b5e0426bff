# Joins two CSVs, protects two columns, and sets aside the rows that fail validation. In this folder:
#   python generate.py
#   export LAKEHOUSE_KEY=$(openssl rand -hex 32)
#   lakehouse pipe run curate
#   lakehouse query "SELECT * FROM my_first_layer.invalid_records LIMIT 5"
pipes:
  curate:
    sources:
      c:
        file: customers.csv
        date_format: M/d/yyyy
        columns: {customer_id: integer, last_name: string, dob: date, location: string}
      t: {file: transactions.csv}
    steps:
      - sql: select c.*, t.amount from c join t using (customer_id)
      - privacy:
          customer_id: {method: tokenize, length: 16}
          last_name: {method: constant, value: protected}
      - validate:
          - {column: location, not_null: true}
          - {column: location, min_length: 4}
          - {column: amount, not_null: true}
    target: {table: my_first_layer.curated_records}
    invalid: {table: my_first_layer.invalid_records}
