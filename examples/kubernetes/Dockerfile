# From the root of a clone: docker build -f examples/kubernetes/Dockerfile -t rowtailor .
FROM python:3.11-slim AS build
ARG EXTRAS=metrics
COPY pyproject.toml README.md /clone/
COPY src /clone/src
RUN python -m venv /opt/rowtailor && /opt/rowtailor/bin/pip install --no-cache-dir "/clone[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/rowtailor /opt/rowtailor
# Nothing is written outside /tmp, and nothing there has to last.
ENV ROWTAILOR_CACHE_DIR=/tmp/rowtailor
USER 10001
ENTRYPOINT ["/opt/rowtailor/bin/rowtailor"]
