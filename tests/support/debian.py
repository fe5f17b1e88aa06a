"""Programs that the tests need and conda-forge lacks."""

import os
import shutil
import subprocess
import sys


def can_install():
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def install(name):
    if can_install():
        apt = ["apt-get", "--yes", "--option=DPkg::Lock::Timeout=300"]
        variables = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for arguments in (["update"], ["install", "--no-install-recommends", name]):
            subprocess.run([*apt, *arguments], stdout=sys.__stderr__, env=variables)


def ensure_program(name, package=None):
    """Have it on PATH, from Debian's package if need be."""
    if not shutil.which(name):
        install(package or name)
    assert shutil.which(name), f"Install {package or name}, so that it is on PATH."
