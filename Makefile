.PHONY: demo test drill

# Tests start Docker engines of their own, and Postgres as another user, so they run as root.
ifneq ($(shell id -u),0)
export CARGO_TARGET_$(shell rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)_RUNNER := sudo -E
endif

demo:
	@packaging/prerequisites demo
	cargo build --locked --workspace --bins
	@ONCE=$(ONCE) packaging/demo

test:
	@packaging/prerequisites test
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace

FAULTS ?= 200
SEED ?= 1

drill:
	@packaging/prerequisites test
	cargo build --locked --workspace --bins
	cargo run --locked --bin drill -- --faults $(FAULTS) --seed $(SEED)
