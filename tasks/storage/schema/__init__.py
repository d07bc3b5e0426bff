"""What a schema change asks of storage: waiting for approval, or converting the values that it has."""
