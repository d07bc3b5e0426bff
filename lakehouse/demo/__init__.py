"""`lakehouse demo`: the whole product on a throwaway database."""
