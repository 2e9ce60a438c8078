//! Tests of the store on a real Postgres. They need neither root nor Docker.
//!
//! A race is staged by hand: a second connection takes a lock or writes between the store's read and its write.

mod attempt_claims;
mod attempt_data;
mod fence;
mod fixture;
mod node_health;
mod placement;
mod races;
mod replicas;
mod revisions;
mod scenario;
mod submissions;
