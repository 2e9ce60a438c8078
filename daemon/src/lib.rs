//! `cfleetd`, the coordinator. `docs/architecture.md` explains how its parts work together.
//!
//! The modules are listed in layers. A module uses only those that are above it in this file.

// These modules know nothing of the cluster's state.
mod limits;
mod metrics;
mod passwords;
mod private_postgres;
mod settings;

// The decisions do no I/O.
mod decide;

// Each of these modules talks to one kind of peer.
mod agents;
mod providers;
mod webhooks;

mod store;

mod brokers;
mod certificates;
mod node_cache;
mod node_secrets;
mod tracker;

mod waiting;

// The context is everything that a replica's loops and use cases share.
mod context;

// The background work and the use cases do not know of each other.
mod copy;
mod service;
mod tasks;

// The front ends reach the cluster only through the service.
mod api;
mod console;
mod mcp;

mod replica;

mod dev;
mod setup;

mod command;

pub use command::main;
