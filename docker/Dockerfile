# For amd64 and arm64. From the project's directory: docker build -f docker/Dockerfile -t mav-horizon .
ARG BASE=python:3.14-slim

FROM $BASE AS build
COPY . /source
# Every dependency has a wheel for both processors, so no compiler is needed.
RUN python3 -m venv /opt/mav-horizon \
    && /opt/mav-horizon/bin/pip install --no-cache-dir --only-binary :all: "/source[mavlink]"

FROM $BASE
COPY --from=build /opt/mav-horizon /opt/mav-horizon
RUN useradd --uid 5556 --groups video,dialout --home-dir /var/lib/mav-horizon horizon \
    && install -d -o horizon -g horizon /var/cache/mav-horizon /var/lib/mav-horizon \
    && mkdir /etc/mav-horizon && echo 'source = "/dev/video0"' > /etc/mav-horizon/horizon.toml
ENV PATH=/opt/mav-horizon/bin:$PATH XDG_CACHE_HOME=/var/cache
USER horizon
WORKDIR /var/lib/mav-horizon
# The kernels suit the build's processor model only. For another one, --build-arg COMPILE=false saves the time.
ARG COMPILE=true
RUN if [ "$COMPILE" = true ]; then horizon compile; fi
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m \
    CMD ["horizon", "status", "--config", "/etc/mav-horizon/horizon.toml"]
ENTRYPOINT ["horizon"]
CMD ["run", "--config", "/etc/mav-horizon/horizon.toml"]
