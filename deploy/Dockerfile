# raypath for every node of a cluster. From the project's root: docker build -f deploy/Dockerfile -t raypath:0.2.0 .
# PyTorch's wheels bring their CUDA libraries, so a GPU node needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /source/
COPY raypath /source/raypath
RUN pip install --no-cache-dir /source && rm -r /source
COPY deploy/raypath-job /usr/local/bin/
RUN chmod 755 /usr/local/bin/raypath-job

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# A Ray head that lacks this file asks cloud metadata addresses who hosts it.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["raypath", "--help"]
