# A PyTorch project from the vendors' channels, with nothing pinned.
name: diffusion
channels:
  - nvidia
  - pytorch
dependencies:
  - pytorch-cuda=11.7
  - python >= 3.9
  - pytorch >= 1.13
  - torchvision
  - pip:
      - diffusers
      - timm
