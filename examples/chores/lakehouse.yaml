# Each action, on SQLite files and folders. Other URLs work the same way. In this folder:
#   python generate.py
#   lakehouse pipe run staging report
#   lakehouse pipe run archive_orders purge_sessions tier     # each shows what it would remove, and asks
#   lakehouse rehydrate tier 2024-01.txt
#   lakehouse catalog
connections:
  shop: {url: "sqlite:///shop.db", allow: [delete]}
  staging: {url: "sqlite:///staging.db", allow: [write]}
  hot: {url: "file://hot", allow: [delete]}
  cold: {url: "file://cold", allow: [write]}
pipes:
  staging:
    description: A masked copy of the shop
    sources:
      all: {connection: shop, tables: ["main.%"], exclude: [main.sessions]}
    privacy:
      main.customers:
        card: {method: mask, keep_last: 4}
    target: {connection: staging}

  report:
    sources:
      orders: {connection: shop, table: orders}
    target:
      file: exports/orders.csv
      if_exists: replace
      tags: [finance]
      csv: {separator: ";", line_ends: dos, encoding: utf-8-sig}
      fields:
        - {name: Order, column: id, format: "000000"}
        - {name: Placed, column: placed, format: dd.MM.yyyy}
        - {name: Total, column: total, format: "#,##0.00 ¤", currency: €, decimal: ","}

  archive_orders:
    action: move
    variables: {before: 2025-01-01}
    sources:
      old: {connection: shop, table: orders, where: placed < $before}
    target: {table: archive.orders}

  purge_sessions:
    action: purge
    sources:
      expired: {connection: shop, table: sessions, where: expired}

  tier:
    action: move
    stubs: true
    sources:
      old: {connection: hot, files: "*.txt", older_than: 90d}
    target: {connection: cold}
