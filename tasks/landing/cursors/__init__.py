"""Reading only the newer rows of a reload-and-compare dataset, by its cursor."""
