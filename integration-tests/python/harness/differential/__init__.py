"""A random table of each format, with the engines that write and read it."""
