.PHONY: demo tutorial check generate test test-e2e test-upgrade
.PHONY: drill drill-copy bench release packages image test-release test-platforms

TARGET := $(or $(CARGO_TARGET_DIR),target)

# Incremental compilation makes a first build slower, so only the targets of the inner loop use it.
export CARGO_INCREMENTAL ?= 0

# End-to-end tests start Docker engines of their own, and Postgres as another user, so they run as root.
ifneq ($(shell id -u),0)
SUDO := sudo -E
RUNNER := CARGO_TARGET_$(shell rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)_RUNNER
export $(RUNNER) := $(SUDO)
endif

demo:
	@packaging/prerequisites demo
	cargo build --locked --workspace --bins
	@ONCE=$(ONCE) packaging/demo

tutorial:
	@packaging/prerequisites demo
	cargo build --locked --workspace --bins
	@packaging/tutorial

# The inner loop: everything that needs neither root nor Docker, except the simulation.
check: export CARGO_INCREMENTAL = 1
check:
	@packaging/prerequisites check
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	env $(RUNNER:%=--unset %) cargo test --locked --workspace --lib --bins --test repository

# Writes docs/cli.md, docs/openapi.json and docs/desk.schema.json anew.
generate: export CARGO_INCREMENTAL = 1
generate:
	env $(RUNNER:%=--unset %) UPDATE_GENERATED=1 cargo test --locked --workspace --lib --bins generated

# Fetching the tests' tools is mostly waiting, so it goes on beside the compiler.
test:
	@packaging/prerequisites lint
	packaging/prerequisites test & tools=$$!; \
	cargo fmt --check && \
	PATH="$$PATH:$(abspath $(TARGET))/tools/deny/bin" cargo deny --locked check licenses bans sources && \
	cargo clippy --locked --workspace --all-targets -- -D warnings && \
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps --document-private-items && \
	cargo build --locked --workspace --bins --tests; \
	built=$$?; wait $$tools && exit $$built
	cargo test --locked --workspace

# Runs the end-to-end tests whose names contain a word of ONLY, on programs that have just been built.
test-e2e: export CARGO_INCREMENTAL = 1
test-e2e:
	@packaging/prerequisites test
	cargo build --locked --workspace --bins --test e2e
	cargo test --locked --workspace --test e2e -- $(ONLY)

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

# On an amd64 machine, `make packages ARCH=arm64` cross-builds.
ifeq ($(ARCH)-$(shell uname -m),arm64-x86_64)
CROSS := aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := aarch64-linux-gnu-gcc
endif

release:
	@packaging/prerequisites packages
	$(if $(CROSS),@packaging/prerequisites cross)
	cargo build --locked --release $(CROSS:%=--target %) $(PROGRAMS:%=--package %)

packages: release
	rm -rf $(TARGET)/packages$(CROSS:%=-arm64)
	packaging/build $(TARGET)/$(CROSS)/release $(TARGET)/packages$(CROSS:%=-arm64)

# Runs the arm64 packages' programs under qemu, and type-checks the command line for Windows and macOS.
test-platforms:
	@packaging/prerequisites test
	$(MAKE) packages ARCH=arm64
	cargo build --locked --workspace --bins --test e2e
	tests/release/platforms $(TARGET)/packages-arm64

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

PARTS ?= containers copying takeovers guards reports scale history growth soak search verdicts
RESEARCH := $(filter search verdicts,$(PARTS))
CLUSTER := $(filter-out $(RESEARCH),$(PARTS))

$(TARGET)/tools/optuna:
	python3 -m venv $@ && $@/bin/pip install --quiet optuna==5.1.0 || { rm -rf $@; exit 1; }

# In a network namespace with no route out, so that Nomad can call nobody.
bench: $(if $(filter search,$(PARTS)),$(TARGET)/tools/optuna)
ifneq ($(CLUSTER),)
	@packaging/prerequisites bench
	cargo build --locked --release --workspace --bins
	$(SUDO) unshare --net sh -c 'ip link set lo up && exec $(TARGET)/release/bench $(CLUSTER)'
endif
ifneq ($(RESEARCH),)
	PYTHON=$(abspath $(TARGET))/tools/optuna/bin/python \
	env $(RUNNER:%=--unset %) cargo bench --locked --package cfleet-sweep --bench research -- $(RESEARCH)
endif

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
