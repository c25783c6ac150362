name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The tests install Debian's Slurm and Docker, and start them as root.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
      volumes:
        - /tmp # Docker's storage cannot lie on the container's own overlay
    steps:
      - uses: actions/checkout@v4
      - run: make test
