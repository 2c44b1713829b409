# ssdc for a datacenter card with a CUDA 13 driver. This file has not been built or run.
#
#   docker build -f docker/datacenter.Dockerfile -t ssdc .
#   docker run --rm --gpus all ssdc doctor
ARG BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04

FROM ${BASE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    build-essential ca-certificates python3-dev python3-venv
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY compiler compiler
COPY runtime runtime
RUN python3 -m venv /opt/ssdc && /opt/ssdc/bin/pip install --no-cache-dir ".[tensorrt,serve]"

FROM ${BASE}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates python3 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/ssdc /opt/ssdc
WORKDIR /ssdc
COPY recipes recipes
ENV PATH=/opt/ssdc/bin:$PATH
ENTRYPOINT ["ssdc"]
CMD ["doctor"]
