# From the root of a checkout: docker build -f deploy/Dockerfile -t moorage .
FROM python:3.11-slim AS build
WORKDIR /source
COPY requirements.lock pyproject.toml README.md LICENSE ./
COPY libs libs
COPY services services
# The lock's versions, without its hashes, bind what is installed and bring in no test tool.
RUN sed -n '/^[a-z]/{s/ *\\$//;s/\[.*\]==/==/;p}' requirements.lock >constraints.txt \
    && python -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/moorage /opt/moorage
RUN useradd --uid 10000 --home-dir /var/lib/moorage --create-home moorage
ENV PATH=/opt/moorage/bin:$PATH
USER moorage
WORKDIR /var/lib/moorage
ENTRYPOINT ["moorage"]
CMD ["--help"]
