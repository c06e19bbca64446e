# From the checkout:  docker build --file deploy/Dockerfile --tag gpuchar .

# Any Debian or Ubuntu with Python 3.11 or newer. For EXTRA=rocm it must hold ROCm 7.0 with hipcc.
ARG BASE=debian:12-slim
FROM ${BASE}
# cuda13, cuda12 or rocm
ARG EXTRA=cuda13

RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-venv \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp --no-create-home gpuchar \
    && install --directory --owner gpuchar /data

RUN --mount=target=/opt/source \
    python3 -m venv /opt/gpuchar \
    && cd /opt/source \
    && /opt/gpuchar/bin/pip install --quiet --no-cache-dir \
        -c requirements/common.txt -c requirements/${EXTRA}.txt ".[${EXTRA}]"
COPY deploy/health-plugin.sh deploy/measure-node.sh /opt/gpuchar/bin/

# `utility` brings NVML, which reads the GPUs' state.
ENV PATH=/opt/gpuchar/bin:$PATH HOME=/tmp NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /data
ENTRYPOINT ["gpuchar"]
