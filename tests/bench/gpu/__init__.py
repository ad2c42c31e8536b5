"""Checks and times Shoal on a real GPU, here or on a machine that cannot build it.

`bundle.py` packs what that needs, `report.py` runs every check, and `resize.py` is two of those checks.
"""
