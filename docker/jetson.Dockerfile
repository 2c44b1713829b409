# The runtime for a Jetson with JetPack 6.2, which finishes and runs bundles.
# This file has not been built or run.
#
# BASE is the full name of NVIDIA's image `l4t-jetpack` with the tag r36.4.0, which brings TensorRT
# and its Python package. On the Jetson:
#
#   docker build -f docker/jetson.Dockerfile --build-arg BASE=IMAGE -t ssdc .
#   docker run --rm --runtime nvidia ssdc doctor
ARG BASE

FROM ${BASE}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    build-essential ca-certificates python3-dev python3-venv && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY LICENSE ./
COPY runtime runtime
# The environment must see JetPack's TensorRT. An Orin Nano has little memory for compilers.
RUN python3 -m venv --system-site-packages /opt/ssdc && \
    /opt/ssdc/bin/pip install --no-cache-dir --upgrade pip && \
    CMAKE_BUILD_PARALLEL_LEVEL=2 /opt/ssdc/bin/pip install --no-cache-dir "./runtime[jetpack6,serve]"
WORKDIR /ssdc
ENV PATH=/opt/ssdc/bin:$PATH
ENTRYPOINT ["ssdc-runtime"]
CMD ["doctor"]
