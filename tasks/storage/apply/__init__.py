"""A dataset's side of storing: planning a batch from its backlog, and feeding that to its target."""
