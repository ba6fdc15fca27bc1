# The image of every node. From the repository's root:
#   docker build -f cluster/Dockerfile -t actwise .
FROM python:3.11-slim-bookworm

# torch's wheel brings CUDA. torch.compile needs a compiler, and KubeRay's probes need wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/actwise
COPY pyproject.toml constraints.txt README.md ./
COPY platform platform
RUN pip install --no-cache-dir --constraint constraints.txt '.[server]'
COPY jobs jobs

# Without this file, a Ray head asks the cloud metadata addresses where it is.
RUN useradd --create-home --uid 1000 actwise \
    && echo '{}' > /home/actwise/ray_bootstrap_config.yaml
USER 1000
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
