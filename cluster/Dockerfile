# The image of every node. From the repository's root:
#   docker build -f cluster/Dockerfile -t actwise .
# For AWS's EFA, add --build-arg EFA_INSTALLER=latest.
FROM python:3.14-slim-bookworm
SHELL ["/bin/bash", "-o", "pipefail", "-c"]

# torch's wheel brings CUDA and NCCL, which finds InfiniBand and RoCE through the verbs libraries.
# torch.compile needs a compiler, KubeRay's probes wget, and Ray's VM launcher ssh and rsync.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ ibverbs-providers libibverbs1 librdmacm1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG EFA_INSTALLER=""
WORKDIR /tmp/aws-efa-installer
RUN if [ -n "$EFA_INSTALLER" ]; then \
        wget -qO- "https://efa-installer.amazonaws.com/aws-efa-installer-$EFA_INSTALLER.tar.gz" \
            | tar -xz --strip-components=1 \
        && apt-get update \
        && ./efa_installer.sh --yes --skip-kmod --skip-limit-conf --no-verify \
        && rm -rf ./* /var/lib/apt/lists/*; \
    fi

WORKDIR /opt/actwise
COPY pyproject.toml constraints.txt README.md ./
COPY platform platform
RUN pip install --no-cache-dir --constraint constraints.txt '.[server]' boto3
COPY jobs jobs

# Without the bootstrap file, a Ray head asks the cloud metadata addresses where it is.
# /shared is where the nodes mount their common storage.
RUN useradd --create-home --uid 1000 actwise \
    && echo '{}' > /home/actwise/ray_bootstrap_config.yaml \
    && install -d -o 1000 -g 1000 /shared
USER 1000
# Ray's VM launcher reads HOME from the image, to mount the cluster's token there.
ENV HOME=/home/actwise \
    ACTWISE_RUNS=/shared/runs \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/opt/amazon/efa/lib:/opt/amazon/ofi-nccl/lib
