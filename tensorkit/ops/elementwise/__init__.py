"""The ops of geometry/op_table.py, and casts."""
