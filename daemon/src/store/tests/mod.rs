//! Tests of the store on a real Postgres. They need neither root nor Docker.
//!
//! A race is staged by hand: a second connection takes a lock or writes between the store's read and its write.

mod fixture;
mod replicas;
