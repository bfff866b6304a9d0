.PHONY: build demo setup check test lint fuzz bench dist image manifests

VERSION = $(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)

# Builds target/debug/spdk-agent.
build:
	cargo build --workspace --locked

# Starts the agent on loopback, in front of the SPDK simulator.
demo: build
	"$${CARGO_TARGET_DIR:-target}/debug/spdk-agent" demo $(ARGS)

# Installs what the tests need: one script per tier, each safe to run again.
setup:
	@set -e; for script in scripts/setup/*.sh; do "$$script"; done

# Lints, and runs the tests that need no installed tool.
check: lint
	scripts/check.sh

# Runs every test, or some: make test ARGS='--test proxy tls'
test: setup
	scripts/test.sh $(ARGS)

# Checks format, lints and documentation.
lint:
	scripts/lint.sh

# Fuzzes each parser for ten minutes, or: make fuzz ARGS='request 60'
fuzz:
	scripts/fuzz.sh $(ARGS)

# Measures the agent against simplyblock's proxy, or only: make bench ARGS='--bench proxy'
bench: setup
	cargo build --workspace --release --all-features --locked
	cargo bench --workspace --all-features --locked $(or $(ARGS),--bench '*')

# Builds a .deb and a tarball in target/dist.
dist:
	scripts/setup/package.sh
	cargo build --workspace --release --all-features --locked
	scripts/dist.sh "$${CARGO_TARGET_DIR:-target}/release/spdk-agent" "$${CARGO_TARGET_DIR:-target}/dist"

# Builds the container image: make image BUILDER=buildah IMAGE=example.com/spdk-agent:1
image:
	$(or $(BUILDER),docker) build --tag $(or $(IMAGE),spdk-agent:$(VERSION)) $(ARGS) .

# Generates the plain manifests from the chart.
manifests:
	scripts/manifests.sh
