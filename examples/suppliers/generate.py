"""Writes fifty made-up price lists in three layouts, and suppliers.csv, which lists them."""

import csv
from pathlib import Path

# A separator, a header, a decimal separator, and our names for those columns.
LAYOUTS = [
    (",", ["sku", "price"], ".", ""),
    (";", ["Artikel", "Preis"], ",", "artikel: sku, preis: price"),
    ("\t", ["Item No", "Cost"], ".", "item_no: sku, cost: price"),
]

Path("in").mkdir(exist_ok=True)
with Path("suppliers.csv").open("w", newline="") as file:
    suppliers = csv.writer(file)
    suppliers.writerow(["supplier", "sample", "renames", "keep"])
    for number in range(1, 51):
        separator, header, decimal, renames = LAYOUTS[number % len(LAYOUTS)]
        rows = [header, *([f"{item:05}", f"{item + number}{decimal}25"] for item in range(20))]
        Path(f"in/s{number}.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
        suppliers.writerow([f"s{number}", f"in/s{number}.csv", renames, "price < 20" if number % 10 == 0 else ""])
