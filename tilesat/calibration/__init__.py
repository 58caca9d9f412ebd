"""Measuring this machine, and fitting the cost model to it. `tilesat calibrate` starts here."""
