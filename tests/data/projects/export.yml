name: seg
channels:
  - pytorch
  - defaults
dependencies:
  - _libgcc_mutex=0.1=main
  - blas=1.0=mkl
  - ca-certificates=2020.12.8=h06a4308_0
  - certifi=2020.12.5=py38h06a4308_0
  - cudatoolkit=11.0.221=h6bb024c_0
  - ffmpeg=4.3=hf484d3e_0
  - jpeg=9b=h024ee3a_2
  - libgcc-ng=9.1.0=hdf63c60_0
  - matplotlib-base=3.3.2=py38h817c723_0
  - mkl_fft=1.2.0=py38h23d657b_0
  - numpy=1.19.2=py38h54aff64_0
  - numpy-base=1.19.2=py38hfa32c7d_0
  - openssl=1.1.1i=h27cfd23_0
  - python=3.8.5=h7579374_1
  - pytorch=1.7.1=py3.8_cuda10.2.89_cudnn7.6.5_0
  - torchvision=0.8.2=py38_cu102
  - tqdm=4.55.1=pyhd3eb1b0_0
  - vs2015_runtime=14.16.27012=hf0eaf9b_3
  - pip:
      - einops==0.3.0
prefix: /envs/seg
