"""Checks of the command against other libraries on real models. Run them with `scripts/interop`.

A check is a module with a `run(command, scratch)` function, listed in `__main__`.
"""
