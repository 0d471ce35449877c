# One image serves with and without a GPU: CUDA's libraries come as wheels, and `--gpus all` brings
# the driver. EXTRA=cuda12 suits drivers older than 580, and EXTRA= leaves CUDA out.
FROM python:3.12-bookworm AS build
ARG EXTRA=cuda13
RUN python -m venv /opt/gpusr
COPY . /source
RUN /opt/gpusr/bin/pip install --no-cache-dir "/source${EXTRA:+[$EXTRA]}"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/gpusr /opt/gpusr
# Compiled kernels outlast a container if a named volume is mounted here. A new volume takes the
# folder's mode, which lets any `docker run --user` write to it.
RUN mkdir --mode=1777 /cache
ENV PATH=/opt/gpusr/bin:$PATH \
    CUPY_CACHE_DIR=/cache \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
USER 1000:1000
ENTRYPOINT ["gpusr"]
CMD ["--help"]
