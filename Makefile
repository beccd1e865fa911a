# Paths that may hold spaces stay in scripts/, since make cannot quote them.
GUESTS := --workspace --locked --manifest-path guest-sdk/rust/Cargo.toml

.PHONY: help demo test test-all services build install dist operators rust-operators lint soak bench bench-test
# Targets share installs and Cargo's locks, and Cargo already uses every core.
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' Makefile

demo: rust-operators ## Install and build what is missing, then run an example
	@scripts/build-host debug
	target/debug/tidemill run --fresh examples/running-total/pipeline.toml

test: operators ## Test the host, SQL, the SDKs and the operators, with no service
	@scripts/build-host debug
	scripts/env host cargo test --workspace --locked
	scripts/env guest cargo test $(GUESTS)
	scripts/test-python
	scripts/test-js
	scripts/test-sql

test-all: test ## Also test with Kafka, S3, PostgreSQL and a browser, build a new project in each language, install, and deploy
	scripts/env host scripts/services run cargo test --workspace --locked --test services -- --test-threads 4
	scripts/test-dashboard
	scripts/test-new
	scripts/test-install
	scripts/test-deploy

services: ## Start a Kafka broker, an S3 server and PostgreSQL on loopback, until Ctrl-C
	@scripts/services

build: rust-operators ## Build target/release/tidemill and the Rust operators
	@scripts/build-host release --bin tidemill

install: ## Build Tidemill and install it in ~/.local, or in PREFIX
	@scripts/install

dist: ## Build a wheel and an archive in target/dist, with RocksDB and librdkafka inside the binary
	@scripts/dist

operators: rust-operators ## Build target/operators/*.wasm, in every language
	@scripts/build-python-operators
	@scripts/build-js-operators
	@scripts/build-c-operators

rust-operators:
	@scripts/build-operators

lint: ## Check the format, lints and types of Rust, Python, JavaScript, shell and workflows
	@scripts/setup host wasm lint
	@scripts/lint-scripts
	@scripts/lint-js
	@scripts/lint-dashboard
	scripts/env host cargo fmt --all --check
	scripts/env guest cargo fmt --all --check --manifest-path guest-sdk/rust/Cargo.toml
	scripts/env host cargo clippy --workspace --locked --all-targets -- -D warnings
	@# Cargo ignores --test beside --all-targets, which leaves these two out.
	scripts/env host cargo clippy --workspace --locked --test services --test soak -- -D warnings
	scripts/env guest cargo clippy $(GUESTS) --all-targets -- -D warnings
	scripts/env wasm cargo clippy $(GUESTS) --all-targets -- -D warnings

soak: rust-operators ## Try to break the guarantees, for about two hours; ARGS names parts, such as ARGS=kills
	@scripts/build-host debug
	@scripts/soak $(ARGS)

bench: bench-test operators ## Compare with Flink, Kafka Streams and others; options go in ARGS, such as ARGS=--help
	@scripts/build-host release
	@scripts/bench $(ARGS)

bench-test: ## Test the benchmark's driver
	@scripts/setup python
	python3 -B -m unittest discover --start-directory bench
