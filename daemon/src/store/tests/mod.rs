//! Tests of the store on a real Postgres. They need neither root nor Docker.
//!
//! A race is staged by hand: a second connection takes a lock or writes between the store's read and its write.

mod attempt_claims;
mod attempt_data;
mod copy_journal;
mod copy_leases;
mod copy_links;
mod copy_profiles;
mod copy_setup;
mod fence;
mod fixture;
mod library;
mod node_health;
mod notifications;
mod observer;
mod placement;
mod races;
mod replicas;
mod rollouts;
mod row_versions;
mod sample_data;
mod scenario;
mod schema;
mod submissions;
mod sweeps;
mod users;
