"""`shoal.fit`, a ready-made loop on `shoal.join`. `loop.py` has the loop, and `checks.py` what it refuses."""

from shoal._fit.loop import fit

__all__ = ["fit"]
