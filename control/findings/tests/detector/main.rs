//! Tests the detector on made-up traffic, in the form in which a shard would have copied it.

mod malformed;
mod mysql;
mod payments;
mod redelivery;
mod responses;
mod rules;
mod simulation;
mod size;
mod traffic;
mod undetermined;
