# The baseline of the `pip` scenario: a Python environment as most Dockerfiles install it.
FROM hpcbuild-bootstrap:debian12-amd64
RUN apt-get update && \
    apt-get install -y --no-install-recommends libgomp1 python3 python3-pip && \
    rm -rf /var/lib/apt/lists/*
COPY requirements.txt /tmp/
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca-bundle \
    if [ -f /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle; fi && \
    pip install --no-cache-dir --break-system-packages -r /tmp/requirements.txt
