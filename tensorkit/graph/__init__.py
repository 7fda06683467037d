"""`tk.compile`: trace a function, simplify and fuse its graph, plan its memory and replay it."""
