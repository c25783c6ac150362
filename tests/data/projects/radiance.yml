# A TensorFlow 1 project, with everything from conda.
name: radiance
channels: [conda-forge]
dependencies:
  - python=3.7
  - cudatoolkit=10.0
  - tensorflow-gpu==1.15
  - configargparse
  - imageio
  - imagemagick
  - matplotlib
  - pip
