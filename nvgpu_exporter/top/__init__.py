"""`top`: the sources fill a `Fleet`, `join` sets use beside allocation, `filters` narrow it, and `views` show it."""
