"""The program for 64-bit Arm, under qemu, writes the very bytes of this machine's."""

import os

from judges.programs import BUILD
from judges.same_bytes import SameBytes


class TestArm(SameBytes):
    program = ("qemu-aarch64", "-L", os.environ.get("TENSORFERRY_ARM", ""), BUILD / "arm/tensorferry")
