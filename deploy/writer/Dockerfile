ARG PYTHON_IMAGE=python:3.12.12-slim-bookworm

FROM ${PYTHON_IMAGE}
COPY requirements.txt /writer/
RUN python -m pip install --no-cache-dir --disable-pip-version-check --root-user-action ignore \
    --only-binary :all: --requirement /writer/requirements.txt
COPY writer.py /writer/
USER 65532:65532
CMD ["python", "-u", "/writer/writer.py"]
