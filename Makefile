PYTHON ?= python3
export SPARK_LOCAL_IP ?= 127.0.0.1

# $(call run,ENV) runs Python from an environment, on the driver and in Spark's workers.
run = PYSPARK_PYTHON="$(CURDIR)/$(1)/bin/python" scripts/with-java $(1)/bin/python

# $(call install,ENV,ARGUMENTS). Without bytecode, every worker takes twice as long to start.
define install
	@scripts/with-java true
	$(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet uv
	$(1)/bin/uv pip install --quiet --compile-bytecode --python $(1)/bin/python $(2)
	@touch $(1)/ready
endef

# Most tests keep one core busy, so two files run at a time, each in its own Spark.
IN_PAIRS = -m pytest --numprocesses=2 --dist=loadfile
CORE_TESTS = columns parquet saving transform

.PHONY: demo test test-faults test-fronts test-spark35 test-release bench lint
.PHONY: test-cloud test-cluster test-packing downloads

demo: .venv/ready
	$(call run,.venv) examples/digits.py

test: .venv/ready
	$(call run,.venv) $(IN_PAIRS) tests/unit tests/integration

test-faults test-fronts: .venv/ready
	$(call run,.venv) $(IN_PAIRS) tests/$(@:test-%=%)

# The oldest supported stack, and the only one on which Petastorm runs.
test-spark35: .venv-spark35/ready
	$(call run,.venv-spark35) $(IN_PAIRS) tests/spark35 $(CORE_TESTS:%=tests/integration/test_%.py)

test-release: .venv/ready
	$(call run,.venv) $(IN_PAIRS) tests/release

# SUITES=peers needs benchmarks/install-peers first.
bench: .venv/ready .venv-spark35/ready
	$(call run,.venv) benchmarks/run.py $(SUITES)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/ready: setup.py tests/constraints.txt
	$(call install,.venv,--editable '.[test]' --constraint tests/constraints.txt)

.venv-spark35/ready: setup.py tests/spark35/constraints.txt
	$(call install,.venv-spark35,--editable '.[petastorm]' --constraint tests/spark35/constraints.txt \
		hypothesis pillow psutil pytest pytest-timeout pytest-xdist tensorboard)

# Needs root, micromamba, and from Debian: buildah docker-registry containerd runc busybox-static
# iproute2.
test-cloud: .venv/gcp-ready .cache/kubernetes/bin/kubelet
	PATH="$$PATH:$(CURDIR)/.cache/kubernetes/bin" $(call run,.venv) -m pytest tests/cloud

.cache/kubernetes/bin/kubelet:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.cache/kubernetes" --override-channels \
		-c conda-forge kubernetes-server=1.34 etcd

.venv/gcp-ready: .venv/ready
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -e '.[test,gcp]'
	@touch $@

# What test-spark35 and test-cluster would otherwise fetch when they first need it.
downloads: .venv/ready .venv-spark35/ready
	$(call run,.venv) -m tests.support.downloads

# Needs root, Maven, npm, iproute2, and micromamba or conda to install SeaweedFS.
test-cluster: .venv/cluster-ready
	$(call run,.venv) -m pytest tests/cluster

# YARN's tests with the whole environment in the archive, where test-cluster packs a thin one.
test-packing: .venv/cluster-ready
	$(call run,.venv) -m pytest tests/cluster -m full

.venv/cluster-ready: .venv/ready
	.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python -e '.[connect,test,test-cluster,yarn]'
	@touch $@
