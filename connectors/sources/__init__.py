"""Systems that we read. `contract` and `capabilities` say what one provides, and `registry` lists them."""
