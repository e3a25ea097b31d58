"""Calibration, which runs a model in transformers. Only this package needs the extra `tensorferry[calibrate]`."""
