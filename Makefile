.PHONY: demo test test-upgrade drill drill-copy bench release packages image test-release

# Incremental compilation makes a first build slower.
export CARGO_INCREMENTAL ?= 0

# Tests start Docker engines of their own, and Postgres as another user, so they run as root.
ifneq ($(shell id -u),0)
SUDO := sudo -E
export CARGO_TARGET_$(shell rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)_RUNNER := $(SUDO)
endif

demo:
	@packaging/prerequisites demo
	cargo build --locked --workspace --bins
	@ONCE=$(ONCE) packaging/demo

# Fetching the tests' tools is mostly waiting, so it goes on beside the compiler.
test:
	@packaging/prerequisites lint
	packaging/prerequisites test & tools=$$!; \
	cargo fmt --check && \
	cargo clippy --locked --workspace --all-targets -- -D warnings && \
	cargo build --locked --workspace --bins --tests; \
	built=$$?; wait $$tools && exit $$built
	cargo test --locked --workspace

TARGET := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := cfleet cfleetd cfleet-agent

# The commit of release 0.1.0.
FROM ?= c3aa792
RELEASED := $(abspath $(TARGET))/released/$(FROM)

# The released programs share the build folder, so that their dependencies are compiled only once.
$(RELEASED)/cfleetd:
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)/source
	git archive --output $(RELEASED)/source.tar $(FROM)
	tar -xf $(RELEASED)/source.tar -C $(RELEASED)/source
	cd $(RELEASED)/source && cargo build --locked --workspace --bins --target-dir $(abspath $(TARGET))
	cp $(PROGRAMS:%=$(TARGET)/debug/%) $(RELEASED)
	rm -r $(RELEASED)/source $(RELEASED)/source.tar

test-upgrade:
	@packaging/prerequisites test
	$(MAKE) $(RELEASED)/cfleetd
	cargo build --locked --workspace --bins
	cargo run --locked --bin drill -- upgrade --from $(RELEASED)

release:
	@packaging/prerequisites packages
	cargo build --locked --release $(PROGRAMS:%=--package %)

packages: release
	rm -rf $(TARGET)/packages
	packaging/build $(TARGET)/release $(TARGET)/packages

image: release
	mkdir -p $(TARGET)/image
	cp $(PROGRAMS:%=$(TARGET)/release/%) $(TARGET)/image
	docker build --tag cfleet --file packaging/container/Dockerfile $(TARGET)/image

# What is too slow for `make test`, or needs Kubernetes' programs.
test-release: packages
	@packaging/prerequisites test
	@packaging/prerequisites test-release
	tests/release/lint $(TARGET)/packages
	tests/release/chart
	tests/release/cargo-install

PARTS ?= containers copying scale growth soak

# In a network namespace with no route out, so that Nomad can call nobody.
bench:
	@packaging/prerequisites bench
	cargo build --locked --release --workspace --bins
	$(SUDO) unshare --net sh -c 'ip link set lo up && exec $(TARGET)/release/bench $(PARTS)'

SEED ?= 1
TRADES ?= 1000

drill: FAULTS ?= 200
drill: DRILL = cluster
drill-copy: FAULTS ?= 50
drill-copy: DRILL = copy --trades $(TRADES)
drill drill-copy:
	@packaging/prerequisites test
	cargo build --locked --workspace --bins
	cargo run --locked --bin drill -- $(DRILL) --faults $(FAULTS) --seed $(SEED)
