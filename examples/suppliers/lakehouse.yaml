# One template loads fifty suppliers' files, each with its own layout and filter. In this folder:
#   python generate.py
#   lakehouse pipe run prices
#   lakehouse pipe render prices
pipes:
  prices:
    template: price_list.yaml
    with: {layer: prices}
    for_each: {file: suppliers.csv}
