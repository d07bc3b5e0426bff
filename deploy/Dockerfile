# From the repository's root: docker build -f deploy/Dockerfile -t lakehouse:0.1.0 .
FROM python:3.11-slim-bookworm AS build
# More packages to install, such as the SQLAlchemy drivers of your sources.
ARG DRIVERS=""
# Any of mysql, kafka, ray, snowflake, delta, azure and smb, with commas between.
ARG EXTRAS=""
WORKDIR /src
COPY . .
# pip comes first, since the one that Python brings may not know build constraints. DRIVERS is a list of words.
# hadolint ignore=SC2086
RUN python3 -m venv /opt/lakehouse \
    && /opt/lakehouse/bin/pip install --no-cache-dir --constraint constraints.txt pip \
    && /opt/lakehouse/bin/pip install --no-cache-dir --constraint constraints.txt \
        --build-constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}" $DRIVERS

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the folder that it is mounted on.
RUN groupadd --gid 10001 lakehouse \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/lakehouse lakehouse \
    && install -d -o 10001 -g 10001 /etc/lakehouse /var/lib/lakehouse
COPY --from=build /opt/lakehouse /opt/lakehouse
ENV PATH=/opt/lakehouse/bin:$PATH \
    LAKEHOUSE_LISTEN=0.0.0.0:8470
# By number, since Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
WORKDIR /etc/lakehouse
VOLUME /var/lib/lakehouse
EXPOSE 8470
# Not urllib, which would send this through any proxy that the environment names.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8470); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["lakehouse"]
CMD ["run"]
