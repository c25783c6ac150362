"""Install real wheels for a test."""

import subprocess
import sys

import uv


def install(site, *arguments):
    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--target", site]
    subprocess.run([*command, "--python", sys.executable, *arguments], check=True)
