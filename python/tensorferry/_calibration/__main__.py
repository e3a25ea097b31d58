"""Runs `tensorferry-calibrate` from a checkout, as `python -m tensorferry._calibration`."""

import sys

from tensorferry._calibration.command import main

sys.exit(main())
