ARG CUDA="10.1"
FROM nvidia/cuda:${CUDA}-cudnn7-runtime-ubuntu18.04
ENV DEBIAN_FRONTEND=noninteractive \
    TF_CPP_MIN_LOG_LEVEL=2
RUN apt-get update && apt-get install -y --no-install-recommends \
        python3.7 python3-pip \
        # for the videos
        git libgl1-mesa-glx cowsay \
    && rm -rf /var/lib/apt/lists/*
RUN python3.7 -m pip install --no-cache-dir tensorflow-gpu==2.3.0 "tqdm>=4" > /dev/null 2>&1
RUN ln -s /usr/bin/python3.7 /usr/bin/python
CMD ["python", "train.py"]
